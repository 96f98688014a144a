// Asks a question, and acts on what the reply says of itself.
//
// Usage: go run ./example COLLECTION QUESTION, with SHORTLIST_ADDRESS, SHORTLIST_API_KEY and TRACEPARENT as needed.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"shortlist/client/shortlistv1"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: example COLLECTION QUESTION")
	}
	conn, err := grpc.NewClient(
		cmp.Or(os.Getenv("SHORTLIST_ADDRESS"), "127.0.0.1:50051"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(shortlistv1.ServiceConfig),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if key := os.Getenv("SHORTLIST_API_KEY"); key != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+key)
	}
	// In a traced service, otelgrpc's client handler sends this for you.
	if parent := os.Getenv("TRACEPARENT"); parent != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "traceparent", parent)
	}

	answer, err := shortlistv1.NewRetrievalServiceClient(conn).Retrieve(ctx, &shortlistv1.RetrieveRequest{
		Collection:     os.Args[1],
		Query:          os.Args[2],
		MinRerankScore: new(0.1),
	})
	if err != nil {
		log.Fatal(describe(status.Convert(err)))
	}

	fmt.Println("trace:", answer.TraceId)
	for _, degradation := range answer.Degradations {
		fmt.Println("degraded:", degradation.Stage, degradation.Dependency, degradation.Reason)
	}
	if answer.Evidence == shortlistv1.Evidence_EVIDENCE_INSUFFICIENT {
		fmt.Println("nothing answers this question")
	}
	if answer.Evidence == shortlistv1.Evidence_EVIDENCE_INCONCLUSIVE {
		fmt.Println("nothing passed, but the search was cut short")
	}
	for _, hit := range answer.Hits {
		score := "unscored"
		if hit.RerankScore != nil {
			score = fmt.Sprintf("%.2f", *hit.RerankScore)
		}
		fmt.Printf("%s (%s): %s\n", hit.Id, score, hit.Text)
	}
}

func describe(failure *status.Status) string {
	text := "error: " + failure.Code().String()
	for _, detail := range failure.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			text += " reason=" + detail.Reason
		case *errdetails.BadRequest:
			text += " field=" + detail.FieldViolations[0].Field
		}
	}
	return text
}
