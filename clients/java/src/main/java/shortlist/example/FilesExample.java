package shortlist.example;

import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.stub.MetadataUtils;
import java.io.FileInputStream;
import java.util.concurrent.TimeUnit;
import shortlist.v1.DeleteFileRequest;
import shortlist.v1.FileServiceGrpc;
import shortlist.v1.PutFileRequest;
import shortlist.v1.UpdateFileRequest;
import shortlist.v1.Writes;

/** Uploads a PDF for HR alone, moves it and deletes it. Its arguments are a collection and the file. */
public final class FilesExample {
  void main(String[] arguments) throws Exception {
    var address = System.getenv().getOrDefault("SHORTLIST_ADDRESS", "127.0.0.1:50051");
    var channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    var headers = new Metadata();
    if (System.getenv("SHORTLIST_API_KEY") instanceof String key) {
      headers.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + key);
    }
    var files =
        FileServiceGrpc.newBlockingV2Stub(channel)
            .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers))
            .withDeadlineAfter(10, TimeUnit.MINUTES);
    var collection = arguments[0];
    try (var content = new FileInputStream(arguments[1])) {
      var put = PutFileRequest.newBuilder().setCollection(collection).setPath("policy.pdf").addPrincipals("hr");
      IO.println("passages: " + Writes.upload(files, put.build(), content).getFile().getPassages());
      var move = UpdateFileRequest.newBuilder().setCollection(collection).setPath("policy.pdf").setMoveTo("hr/policy.pdf");
      IO.println("path: " + files.updateFile(move.build()).getFile().getPath());
      var delete = DeleteFileRequest.newBuilder().setCollection(collection).setPath("hr/policy.pdf");
      IO.println("removed: " + files.deleteFile(delete.build()).getRemoved());
    } finally {
      channel.shutdownNow();
    }
  }
}
