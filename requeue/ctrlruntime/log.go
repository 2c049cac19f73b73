package ctrlruntime

import (
	"context"
	"log/slog"

	"github.com/go-logr/logr"
)

// newLogger returns a logger that writes to sink. Logr has no level for warnings, so they
// go to its Error, unless a slog.Handler is behind it.
func newLogger(sink logr.Logger) *slog.Logger {
	handler := logr.ToSlogHandler(sink)
	if _, isSlog := sink.GetSink().(logr.Underlier); isSlog {
		return slog.New(handler)
	}
	return slog.New(warningsAsErrors{handler})
}

type warningsAsErrors struct{ next slog.Handler }

func raise(level slog.Level) slog.Level {
	if level >= slog.LevelWarn {
		return max(level, slog.LevelError)
	}
	return level
}

func (h warningsAsErrors) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, raise(level))
}

func (h warningsAsErrors) Handle(ctx context.Context, record slog.Record) error {
	record.Level = raise(record.Level)
	return h.next.Handle(ctx, record)
}

func (h warningsAsErrors) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningsAsErrors{h.next.WithAttrs(attrs)}
}

func (h warningsAsErrors) WithGroup(name string) slog.Handler {
	return warningsAsErrors{h.next.WithGroup(name)}
}
