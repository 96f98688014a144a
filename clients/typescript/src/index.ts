import { BinaryReader } from "@bufbuild/protobuf/wire";
import type { ChannelOptions, ServiceError } from "@grpc/grpc-js";

import serviceConfig from "./generated/service_config.json";

export * from "./generated/shortlist/v1/document";
export * from "./generated/shortlist/v1/file";
export * from "./generated/shortlist/v1/filter";
export * from "./generated/shortlist/v1/index";
export * from "./generated/shortlist/v1/ranking";
export * from "./generated/shortlist/v1/report";
export * from "./generated/shortlist/v1/retrieval";
export * from "./upload";
export * from "./upsert";

/** Round robin, retries of calls that are safe to repeat, and room for large replies. */
export const channelOptions: ChannelOptions = {
  "grpc.service_config": JSON.stringify(serviceConfig),
  "grpc.max_receive_message_length": 64 << 20,
};

/** The server's stable name for an error, and the request field at fault, if any. */
export function errorDetails(error: ServiceError): { reason?: string; field?: string } {
  const [status] = error.metadata.get("grpc-status-details-bin");
  // google.rpc.Status has its details in field 3, each an Any of a type (1) and a message (2).
  const details = status instanceof Buffer ? fields(status, 3) : [];
  const find = (type: string) => details.filter((any) => text(fields(any, 1)[0])?.endsWith(type)).flatMap((any) => fields(any, 2));
  const [info] = find("google.rpc.ErrorInfo");
  const [violation] = find("google.rpc.BadRequest").flatMap((badRequest) => fields(badRequest, 1));
  return { reason: info && text(fields(info, 1)[0]), field: violation && text(fields(violation, 1)[0]) };
}

function fields(message: Uint8Array, wanted: number): Uint8Array[] {
  const found = [];
  for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
    const [number, wireType] = reader.tag();
    if (number === wanted) found.push(reader.bytes());
    else reader.skip(wireType);
  }
  return found;
}

function text(bytes?: Uint8Array): string | undefined {
  return bytes && Buffer.from(bytes).toString();
}
