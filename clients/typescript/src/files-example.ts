// Uploads a PDF for HR alone, moves it and deletes it. Usage: node dist/files-example.js COLLECTION FILE
import { createReadStream } from "node:fs";

import { credentials, Metadata } from "@grpc/grpc-js";

import { channelOptions, DeleteFileRequest, FileServiceClient, PutFileRequest, UpdateFileRequest, upload } from "./index";

const [collection, name] = process.argv.slice(2);
const files = new FileServiceClient(process.env.SHORTLIST_ADDRESS ?? "127.0.0.1:50051", credentials.createInsecure(), channelOptions);
const metadata = new Metadata();
if (process.env.SHORTLIST_API_KEY) metadata.set("authorization", `Bearer ${process.env.SHORTLIST_API_KEY}`);

async function main() {
  const request = PutFileRequest.create({ collection, path: "policy.pdf", principals: ["hr"] });
  const put = await upload(files, request, createReadStream(name), metadata, { deadline: Date.now() + 600_000 });
  console.log(`passages: ${put.file?.passages}`);
  files.updateFile(UpdateFileRequest.create({ collection, path: "policy.pdf", moveTo: "hr/policy.pdf" }), metadata, (error, moved) => {
    if (error) throw error;
    console.log(`path: ${moved.file?.path}`);
    files.deleteFile(DeleteFileRequest.create({ collection, path: "hr/policy.pdf" }), metadata, (error, deleted) => {
      if (error) throw error;
      console.log(`removed: ${deleted.removed}`);
    });
  });
}

void main();
