package shortlist.v1;

import java.util.List;

/** Sends a write that is too large for one message as several. */
public final class Writes {
  // Well under the server's 16 MiB, since documents of many small fields take far more memory than bytes.
  private static final int MAX_BYTES = 4 << 20;
  private static final int MAX_DOCUMENTS = 10_000;

  private Writes() {}

  /** UpsertDocuments for any number of documents. If a call fails, those before it stay written. */
  public static UpsertDocumentsResponse upsertAll(
      IndexServiceGrpc.IndexServiceBlockingStub index, UpsertDocumentsRequest request) {
    List<Document> rest = request.getDocumentsList();
    int upserted = 0;
    int embedded = 0;
    do {
      int count = countThatFits(rest);
      UpsertDocumentsResponse reply =
          index.upsertDocuments(request.toBuilder().clearDocuments().addAllDocuments(rest.subList(0, count)).build());
      upserted += reply.getUpserted();
      embedded += reply.getEmbedded();
      rest = rest.subList(count, rest.size());
    } while (!rest.isEmpty());
    return UpsertDocumentsResponse.newBuilder().setUpserted(upserted).setEmbedded(embedded).build();
  }

  private static int countThatFits(List<Document> documents) {
    int most = Math.min(documents.size(), MAX_DOCUMENTS);
    long size = 0;
    for (int count = 0; count < most; count++) {
      size += documents.get(count).getSerializedSize();
      if (size > MAX_BYTES && count > 0) {
        return count;
      }
    }
    return most;
  }
}
