package shortlist.example;

import com.google.gson.Gson;
import com.google.gson.reflect.TypeToken;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.BadRequest;
import com.google.rpc.ErrorInfo;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import shortlist.v1.Evidence;
import shortlist.v1.RetrievalServiceGrpc;
import shortlist.v1.RetrieveRequest;
import shortlist.v1.RetrieveResponse;

/**
 * Asks a question, and acts on what the reply says of itself.
 *
 * <p>Arguments: COLLECTION QUESTION, with SHORTLIST_ADDRESS, SHORTLIST_API_KEY and TRACEPARENT as needed.
 */
public final class Example {
  void main(String[] args) throws IOException {
    var env = System.getenv();
    var address = env.getOrDefault("SHORTLIST_ADDRESS", "127.0.0.1:50051");
    var channel =
        Grpc.newChannelBuilder(address, InsecureChannelCredentials.create())
            .defaultServiceConfig(serviceConfig())
            .maxInboundMessageSize(64 << 20)
            .build();

    var headers = new Metadata();
    if (env.containsKey("SHORTLIST_API_KEY")) {
      headers.put(header("authorization"), "Bearer " + env.get("SHORTLIST_API_KEY"));
    }
    // In a traced service, OpenTelemetry's gRPC instrumentation sends this for you.
    if (env.containsKey("TRACEPARENT")) {
      headers.put(header("traceparent"), env.get("TRACEPARENT"));
    }

    var request = RetrieveRequest.newBuilder().setCollection(args[0]).setQuery(args[1]).setMinRerankScore(0.1).build();
    try {
      show(
          RetrievalServiceGrpc.newBlockingStub(channel)
              .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers))
              .withDeadlineAfter(5, TimeUnit.SECONDS)
              .retrieve(request));
    } catch (StatusRuntimeException failure) {
      System.err.println(describe(failure));
      System.exit(1);
    } finally {
      channel.shutdownNow();
    }
  }

  private static void show(RetrieveResponse answer) {
    IO.println("trace: " + answer.getTraceId());
    for (var each : answer.getDegradationsList()) {
      System.out.printf("degraded: %s %s %s%n", each.getStage(), each.getDependency(), each.getReason());
    }
    if (answer.getEvidence() == Evidence.EVIDENCE_INSUFFICIENT) {
      IO.println("nothing answers this question");
    }
    if (answer.getEvidence() == Evidence.EVIDENCE_INCONCLUSIVE) {
      IO.println("nothing passed, but the search was cut short");
    }
    for (var hit : answer.getHitsList()) {
      var score = hit.hasRerankScore() ? String.format(Locale.ROOT, "%.2f", hit.getRerankScore()) : "unscored";
      System.out.printf("%s (%s): %s%n", hit.getId(), score, hit.getText());
    }
  }

  private static String describe(StatusRuntimeException failure) throws InvalidProtocolBufferException {
    var text = new StringBuilder("error: " + failure.getStatus().getCode());
    for (var detail : StatusProto.fromStatusAndTrailers(failure.getStatus(), failure.getTrailers()).getDetailsList()) {
      if (detail.is(ErrorInfo.class)) {
        text.append(" reason=").append(detail.unpack(ErrorInfo.class).getReason());
      } else if (detail.is(BadRequest.class)) {
        text.append(" field=").append(detail.unpack(BadRequest.class).getFieldViolations(0).getField());
      }
    }
    return text.toString();
  }

  private static Metadata.Key<String> header(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }

  private static Map<String, ?> serviceConfig() throws IOException {
    try (var json = Example.class.getResourceAsStream("/shortlist/service_config.json")) {
      var reader = new InputStreamReader(json, StandardCharsets.UTF_8);
      return new Gson().fromJson(reader, new TypeToken<Map<String, Object>>() {});
    }
  }
}
