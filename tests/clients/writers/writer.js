// Writes 21 MB in 10,007 documents, and prints how many were written.
const { credentials } = require("@grpc/grpc-js");
const { IndexServiceClient, upsertAll, UpsertDocumentsRequest } = require("shortlist-client");

const [address, collection] = process.argv.slice(2);
const index = new IndexServiceClient(address, credentials.createInsecure());
const documents = Array.from({ length: 10_007 }, (_, n) => ({ id: `${n}`, text: n < 10_000 ? "" : " ".repeat(3e6) }));
upsertAll(index, UpsertDocumentsRequest.create({ collection, tenant: "acme", documents })).then((reply) => {
  console.log(reply.upserted);
  index.close();
});
