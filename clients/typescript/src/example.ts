// Asks a question, and acts on what the reply says of itself.
// Usage: node dist/example.js COLLECTION QUESTION, with SHORTLIST_ADDRESS, SHORTLIST_API_KEY and TRACEPARENT as needed.
import { credentials, Metadata, status } from "@grpc/grpc-js";

import { channelOptions, DegradationReason, errorDetails, Evidence, RetrievalServiceClient, RetrieveRequest } from "./index";

const [collection, query] = process.argv.slice(2);
const { SHORTLIST_ADDRESS = "127.0.0.1:50051", SHORTLIST_API_KEY, TRACEPARENT } = process.env;

const client = new RetrievalServiceClient(SHORTLIST_ADDRESS, credentials.createInsecure(), channelOptions);
const metadata = new Metadata();
if (SHORTLIST_API_KEY) metadata.set("authorization", `Bearer ${SHORTLIST_API_KEY}`);
// In a traced service, OpenTelemetry's gRPC instrumentation sends this for you.
if (TRACEPARENT) metadata.set("traceparent", TRACEPARENT);

const request = RetrieveRequest.create({ collection, query, minRerankScore: 0.1 });
client.retrieve(request, metadata, { deadline: Date.now() + 2000 }, (error, answer) => {
  client.close();
  if (error) {
    const { reason, field } = errorDetails(error);
    console.error(`error: ${status[error.code]} reason=${reason} field=${field}`);
    process.exitCode = 1;
    return;
  }
  console.log(`trace: ${answer.traceId}`);
  for (const { stage, dependency, reason } of answer.degradations) {
    console.log(`degraded: ${stage} ${dependency} ${DegradationReason[reason]}`);
  }
  if (answer.evidence === Evidence.EVIDENCE_INSUFFICIENT) console.log("nothing answers this question");
  if (answer.evidence === Evidence.EVIDENCE_INCONCLUSIVE) console.log("nothing passed, but the search was cut short");
  for (const hit of answer.hits) {
    console.log(`${hit.id} (${hit.rerankScore?.toFixed(2) ?? "unscored"}): ${hit.text}`);
  }
});
