package shortlistv1

import (
	"context"
	"io"

	"google.golang.org/grpc"
)

const uploadPartBytes = 512 << 10

// Upload is PutFile for content of any size. The request names the file, and needs no content of its own.
func Upload(ctx context.Context, client FileServiceClient, request *PutFileRequest, content io.Reader, options ...grpc.CallOption) (*PutFileResponse, error) {
	// If the content cannot be read to its end, cancelling keeps the server from storing a part of it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.PutFile(ctx, options...)
	if err != nil {
		return nil, err
	}
	// A failure to send means that the server has answered, which CloseAndRecv then reports.
	for stream.Send(request) == nil {
		part, err := io.ReadAll(io.LimitReader(content, uploadPartBytes))
		if err != nil {
			return nil, err
		}
		if len(part) == 0 {
			break
		}
		request = &PutFileRequest{Content: part}
	}
	return stream.CloseAndRecv()
}
