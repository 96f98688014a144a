import { type CallOptions, Metadata } from "@grpc/grpc-js";

import { Document } from "./generated/shortlist/v1/document";
import type { IndexServiceClient, UpsertDocumentsRequest, UpsertDocumentsResponse } from "./generated/shortlist/v1/index";

// Well under the server's 16 MiB, since documents of many small fields take far more memory than bytes.
const MAX_BYTES = 4 << 20;
const MAX_DOCUMENTS = 10_000;

/** `upsertDocuments` for any number of documents. If a call fails, those before it stay written. */
export async function upsertAll(
  index: IndexServiceClient,
  request: UpsertDocumentsRequest,
  metadata = new Metadata(),
  options: CallOptions = {},
): Promise<UpsertDocumentsResponse> {
  const total = { upserted: 0, embedded: 0 };
  for (const documents of parts(request.documents)) {
    const reply = await new Promise<UpsertDocumentsResponse>((resolve, reject) =>
      index.upsertDocuments({ ...request, documents }, metadata, options, (error, reply) => (error ? reject(error) : resolve(reply))),
    );
    total.upserted += reply.upserted;
    total.embedded += reply.embedded;
  }
  return total;
}

function* parts(documents: Document[]): Generator<Document[]> {
  let part: Document[] = [];
  let total = 0;
  for (const document of documents) {
    const size = Document.encode(document).finish().length;
    if (part.length === MAX_DOCUMENTS || (part.length && total + size > MAX_BYTES)) {
      yield part;
      [part, total] = [[], 0];
    }
    part.push(document);
    total += size;
  }
  yield part;
}
