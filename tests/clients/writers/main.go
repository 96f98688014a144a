// Writes 21 MB in 10,007 documents, and prints how many were written.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"shortlist/client/shortlistv1"
)

func main() {
	conn, _ := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	request := &shortlistv1.UpsertDocumentsRequest{Collection: os.Args[2], Tenant: "acme"}
	for n := range 10_007 {
		document := &shortlistv1.Document{Id: fmt.Sprint(n)}
		if n >= 10_000 {
			document.Text = strings.Repeat(" ", 3_000_000)
		}
		request.Documents = append(request.Documents, document)
	}
	reply, err := shortlistv1.UpsertAll(context.Background(), shortlistv1.NewIndexServiceClient(conn), request)
	if err != nil {
		panic(err)
	}
	fmt.Println(reply.Upserted)
}
