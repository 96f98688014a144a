// Uploads, replaces, restricts, moves and deletes a PDF, and searches after each step.
//
// Usage: go run ./example/files COLLECTION QUESTION FIRST.pdf SECOND.pdf, with SHORTLIST_ADDRESS and SHORTLIST_API_KEY as needed.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"shortlist/client/shortlistv1"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 5 {
		log.Fatal("usage: files COLLECTION QUESTION FIRST.pdf SECOND.pdf")
	}
	collection, question := os.Args[1], os.Args[2]
	conn := must(grpc.NewClient(
		cmp.Or(os.Getenv("SHORTLIST_ADDRESS"), "127.0.0.1:50051"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(shortlistv1.ServiceConfig),
	))
	defer conn.Close()
	files, retrieval := shortlistv1.NewFileServiceClient(conn), shortlistv1.NewRetrievalServiceClient(conn)

	// A put returns once the whole file is embedded, so its deadline is far longer than a query's.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	if key := os.Getenv("SHORTLIST_API_KEY"); key != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+key)
	}

	put := func(name string) {
		content := must(os.Open(name))
		defer content.Close()
		must(shortlistv1.Upload(ctx, files, &shortlistv1.PutFileRequest{Collection: collection, Path: "policy.pdf", Public: true}, content))
	}
	search := func(step string, principals ...string) {
		request := &shortlistv1.RetrieveRequest{Collection: collection, Query: question, Principals: principals, TopK: 1}
		found := "nothing"
		for _, hit := range must(retrieval.Retrieve(ctx, request)).Hits {
			found = fmt.Sprintf("%s, page %d: %s", hit.Source, hit.GetLocation().GetPage(), hit.Text)
		}
		fmt.Printf("%s, as %v: %s\n", step, principals, found)
	}

	put(os.Args[3])
	search("uploaded")
	put(os.Args[4])
	search("replaced")
	must(files.UpdateFile(ctx, &shortlistv1.UpdateFileRequest{Collection: collection, Path: "policy.pdf", Principals: []string{"hr"}}))
	search("restricted")
	search("restricted", "hr")
	must(files.UpdateFile(ctx, &shortlistv1.UpdateFileRequest{Collection: collection, Path: "policy.pdf", MoveTo: "hr/policy.pdf"}))
	search("moved", "hr")
	must(files.DeleteFile(ctx, &shortlistv1.DeleteFileRequest{Collection: collection, Path: "hr/policy.pdf"}))
	search("deleted", "hr")
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
