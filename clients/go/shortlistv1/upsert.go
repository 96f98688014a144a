package shortlistv1

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const (
	// Well under the server's 16 MiB, since documents of many small fields take far more memory than bytes.
	maxWriteBytes     = 4 << 20
	maxWriteDocuments = 10_000
)

// UpsertAll is UpsertDocuments for any number of documents, in as many calls as they need.
// After an error, the reply counts what the earlier calls wrote.
func UpsertAll(ctx context.Context, client IndexServiceClient, request *UpsertDocumentsRequest, options ...grpc.CallOption) (*UpsertDocumentsResponse, error) {
	total, rest := &UpsertDocumentsResponse{}, request.Documents
	for {
		count, size := 0, 0
		for count < min(len(rest), maxWriteDocuments) {
			if size += proto.Size(rest[count]); size > maxWriteBytes && count > 0 {
				break
			}
			count++
		}
		reply, err := client.UpsertDocuments(ctx, &UpsertDocumentsRequest{
			Collection:  request.Collection,
			Tenant:      request.Tenant,
			VectorSpace: request.VectorSpace,
			Documents:   rest[:count],
		}, options...)
		if err != nil {
			return total, err
		}
		total.Upserted += reply.Upserted
		total.Embedded += reply.Embedded
		if rest = rest[count:]; len(rest) == 0 {
			return total, nil
		}
	}
}
