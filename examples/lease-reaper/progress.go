package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"

	"golang.org/x/term"
)

// A progress is a line that rewrites itself on a terminal, and is absent elsewhere.
type progress struct{ out io.Writer }

func newProgress(out io.Writer) progress {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return progress{out}
	}
	return progress{io.Discard}
}

// eraseLine also moves to the line's start.
const eraseLine = "\r\x1b[K"

func (p progress) show(step string, done, total int) {
	if total > 0 {
		step = fmt.Sprintf("%s: %d of %d", step, done, total)
	}
	fmt.Fprint(p.out, eraseLine+step+" ")
}

func (p progress) clear() { fmt.Fprint(p.out, eraseLine) }

// clearing is a log handler that takes the progress line out of each record's way.
type clearing struct {
	slog.Handler
	line progress
}

func (h clearing) Handle(ctx context.Context, record slog.Record) error {
	h.line.clear()
	return h.Handler.Handle(ctx, record)
}

func (h clearing) WithAttrs(attrs []slog.Attr) slog.Handler {
	return clearing{h.Handler.WithAttrs(attrs), h.line}
}
