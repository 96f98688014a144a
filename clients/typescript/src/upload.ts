import { type CallOptions, Metadata } from "@grpc/grpc-js";

import { type FileServiceClient, PutFileRequest, type PutFileResponse } from "./generated/shortlist/v1/file";

const PART_BYTES = 512 << 10;

/** `putFile` for content of any size, such as a file's read stream. The request names the file. */
export async function upload(
  files: FileServiceClient,
  request: PutFileRequest,
  content: Uint8Array | AsyncIterable<Uint8Array>,
  metadata = new Metadata(),
  options: CallOptions = {},
): Promise<PutFileResponse> {
  const { promise: reply, resolve, reject } = Promise.withResolvers<PutFileResponse>();
  const call = files.putFile(metadata, options, (error, response) => (error ? reject(error) : resolve(response)));
  let isAnswered = false;
  let wake = () => {};
  const onAnswer = () => ((isAnswered = true), wake());
  reply.then(onAnswer, onAnswer);
  try {
    call.write(request);
    for await (const part of parts(content)) {
      if (isAnswered) break;
      await new Promise<void>((written) => call.write(PutFileRequest.create({ content: part }), (wake = written)));
    }
    call.end();
  } catch (error) {
    // Ending the call instead would store a part of the file.
    call.cancel();
    throw error;
  }
  return reply;
}

async function* parts(content: Uint8Array | AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  for await (const chunk of content instanceof Uint8Array ? [content] : content) {
    for (let start = 0; start < chunk.length; start += PART_BYTES) yield Buffer.from(chunk.subarray(start, start + PART_BYTES));
  }
}
