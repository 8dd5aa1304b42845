//go:build linux && kernels && dist && cgo

package kerneltest

import (
	"compress/gzip"
	"context"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// backend takes OTLP/HTTP on the loopback of the thread that made it.
type backend struct {
	*harness.Sink
	url string
}

const (
	token   = "Bearer abc"
	headers = `{Authorization: "` + token + `"}`
)

func newBackend(t *testing.T) backend {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	b := backend{new(harness.Sink), "http://" + listener.Addr().String()}
	routes := http.NewServeMux()
	routes.Handle("POST /v1/metrics", ingest(new(pmetric.ProtoUnmarshaler).UnmarshalMetrics, b.Metrics.ConsumeMetrics))
	routes.Handle("POST /v1/logs", ingest(new(plog.ProtoUnmarshaler).UnmarshalLogs, b.Logs.ConsumeLogs))
	server := http.Server{Handler: routes}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	t.Cleanup(func() { _ = server.Close() })
	return b
}

func ingest[Batch any](decode func([]byte) (Batch, error), consume func(context.Context, Batch) error) http.HandlerFunc {
	take := func(r *http.Request) error {
		unzipped, err := gzip.NewReader(r.Body)
		if err != nil {
			return err
		}
		body, err := io.ReadAll(unzipped)
		if err != nil {
			return err
		}
		batch, err := decode(body)
		if err != nil {
			return err
		}
		return consume(r.Context(), batch)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != token {
			w.WriteHeader(http.StatusUnauthorized)
		} else if err := take(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}
}
