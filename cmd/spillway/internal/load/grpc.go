package load

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

func (g *Generator) dialGRPC(ctx context.Context, t Target, endpoint Endpoint) error {
	creds := insecure.NewCredentials()
	if strings.HasPrefix(strings.ToLower(t.URL), "grpcs:") {
		creds = credentials.NewTLS(nil)
	}
	conn, err := grpc.NewClient(endpoint.Host, grpc.WithTransportCredentials(creds), grpc.WithDisableRetry(), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	transport := &grpcTransport{conn: conn, method: "/" + endpoint.Pattern, metadata: metadata.MD{}}
	for name, values := range t.Header {
		transport.metadata.Append(name, values...)
	}
	g.transport, g.close = transport, func() { conn.Close() }

	if t.Body == "" {
		return nil // The empty message is the same for every type.
	}
	ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(ctx, transport.metadata), t.Timeout)
	defer cancel()
	if err := g.encodeBodies(ctx, conn, endpoint.Pattern, t.Protoset); err != nil {
		g.Close()
		return fmt.Errorf("%s: %w", endpoint.Pattern, err)
	}
	return nil
}

// grpcTransport makes a unary call for each request that vegeta sends, and
// puts the result in the headers that an HTTP server would have used.
type grpcTransport struct {
	conn     *grpc.ClientConn
	method   string
	metadata metadata.MD
}

func (t *grpcTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	// An Empty carries any message, as fields that it does not know.
	var request, reply emptypb.Empty
	if req.Body != nil {
		defer req.Body.Close()
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return nil, err
		}
		request.ProtoReflect().SetUnknown(body)
	}
	var header, trailer metadata.MD
	ctx := metadata.NewOutgoingContext(req.Context(), t.metadata)
	result := status.Convert(t.conn.Invoke(ctx, t.method, &request, &reply, grpc.Header(&header), grpc.Trailer(&trailer)))

	answer := http.Header{
		headerGRPCStatus: {strconv.Itoa(int(result.Code()))},
		headerFallback:   append(header.Get(headerFallback), trailer.Get(headerFallback)...),
	}
	for _, detail := range result.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			answer.Set(headerReason, detail.GetReason())
		case *errdetails.RetryInfo:
			answer.Set(headerRetryAfter, detail.GetRetryDelay().AsDuration().String())
		}
	}
	return &http.Response{StatusCode: http.StatusOK, Header: answer, Body: http.NoBody}, nil
}
