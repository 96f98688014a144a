import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import shortlist.v1.IndexServiceGrpc;
import shortlist.v1.UpsertDocumentsRequest;
import shortlist.v1.Writes;

/** Writes 21 MB in 10,007 documents, and prints how many were written. */
public class Writer {
  public static void main(String[] args) {
    var channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
    var request = UpsertDocumentsRequest.newBuilder().setCollection(args[1]).setTenant("acme");
    for (int n = 0; n < 10_007; n++) {
      request.addDocumentsBuilder().setId("" + n).setText(n < 10_000 ? "" : " ".repeat(3_000_000));
    }
    System.out.println(Writes.upsertAll(IndexServiceGrpc.newBlockingStub(channel), request.build()).getUpserted());
    channel.shutdownNow();
  }
}
