//go:build linux

package meter

import (
	"context"
	"math"
	"net"

	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // the exporter's default
)

// serveOTLP takes OTLP on loopback until ctx ends, and returns its address. It keeps nothing.
func serveOTLP(ctx context.Context, onBatch func(points int)) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(math.MaxInt32))
	pmetricotlp.RegisterGRPCServer(server, &pointCounter{onBatch: onBatch})
	plogotlp.RegisterGRPCServer(server, new(recordDropper))
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	context.AfterFunc(ctx, server.Stop)
	return listener.Addr().String(), nil
}

type pointCounter struct {
	pmetricotlp.UnimplementedGRPCServer
	onBatch func(points int)
}

func (c *pointCounter) Export(_ context.Context, request pmetricotlp.ExportRequest) (pmetricotlp.ExportResponse, error) {
	c.onBatch(request.Metrics().DataPointCount())
	return pmetricotlp.NewExportResponse(), nil
}

type recordDropper struct {
	plogotlp.UnimplementedGRPCServer
}

func (*recordDropper) Export(context.Context, plogotlp.ExportRequest) (plogotlp.ExportResponse, error) {
	return plogotlp.NewExportResponse(), nil
}
