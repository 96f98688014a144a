package shortlist.v1;

import com.google.protobuf.ByteString;
import io.grpc.StatusException;
import java.io.IOException;
import java.io.InputStream;
import java.util.List;

/** Sends a write that is too large for one message as several. */
public final class Writes {
  // Well under the server's 16 MiB, since documents of many small fields take far more memory than bytes.
  private static final int MAX_BYTES = 4 << 20;
  private static final int MAX_DOCUMENTS = 10_000;
  private static final int PART_BYTES = 512 << 10;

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

  /** PutFile for content of any size. The request names the file, and needs no content of its own. */
  public static PutFileResponse upload(
      FileServiceGrpc.FileServiceBlockingV2Stub files, PutFileRequest request, InputStream content)
      throws IOException, InterruptedException, StatusException {
    var call = files.putFile();
    try {
      // A write that is not taken means that the server has answered.
      while (call.write(request)) {
        byte[] part = content.readNBytes(PART_BYTES);
        if (part.length == 0) {
          call.halfClose();
          break;
        }
        request = PutFileRequest.newBuilder().setContent(ByteString.copyFrom(part)).build();
      }
      return call.read();
    } catch (IOException | InterruptedException error) {
      // Or the server would wait for the rest.
      call.cancel("the upload was given up", error);
      throw error;
    }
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
