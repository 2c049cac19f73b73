package hetzner

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/errclass"
)

// The SDK has no constants for these.
const (
	codeAlreadyAssigned hcloud.ErrorCode = "floating_ip_assigned"
	codeTokenReadOnly   hcloud.ErrorCode = "token_readonly"
)

// classify makes an error match fipalloc's, if Hetzner answered and refused. It
// goes by the code, since one status covers both temporary and permanent causes.
//
// The SDK's error is replaced by a copy, because it holds the request and with it
// the token.
func (p *Provider) classify(err error, resp *http.Response) error {
	if resp.StatusCode == http.StatusTooManyRequests {
		// Hetzner's message has been seen to quote the token.
		return errclass.Retry(hcloud.Error{Code: hcloud.ErrorCodeRateLimitExceeded, Message: "the Hetzner project is over its rate limit"}, refill())
	}
	var original hcloud.Error
	if !errors.As(err, &original) {
		return err
	}
	reply := hcloud.Error{Code: hcloud.ErrorCode(p.redact(string(original.Code))), Message: p.redact(original.Message)}
	answer := &answerError{causes: []error{reply}, text: fmt.Sprintf("Hetzner says %.300q (%.50q)", reply.Message, reply.Code)}
	if id := resp.Header.Get("X-Correlation-Id"); id != "" {
		answer.text += fmt.Sprintf(" to request %.50q", p.redact(id))
	}

	kind := fipalloc.ErrRefused
	switch original.Code {
	case hcloud.ErrorCodeUnauthorized, hcloud.ErrorCodeForbidden, codeTokenReadOnly:
		kind = fipalloc.ErrForbidden
	case hcloud.ErrorCodeResourceLimitExceeded:
		kind = fipalloc.ErrQuota
	case hcloud.ErrorCodeMaintenance:
		return answer
	default:
		if resp.StatusCode >= http.StatusInternalServerError {
			return answer
		}
	}
	return fmt.Errorf("%w: %w", kind, answer)
}

// An answerError has its own words, and matches its causes.
type answerError struct {
	text   string
	causes []error
}

func (e *answerError) Error() string   { return e.text }
func (e *answerError) Unwrap() []error { return e.causes }

func refusef(kind error, format string, args ...any) error {
	return &answerError{text: fmt.Sprintf(format, args...), causes: []error{kind}}
}

func invalidf(format string, args ...any) error {
	return errclass.Terminal(fmt.Errorf(format, args...))
}

// redact hides every run of eight or more characters of the token in outside text.
func (p *Provider) redact(text string) string {
	token := p.cfg.Token
	text = text[:min(len(text), 2048)]
	run, out := min(8, len(token)), []byte(text)
	for i := 0; i+run <= len(text); i++ {
		if strings.Contains(token, text[i:i+run]) {
			copy(out[i:], strings.Repeat("*", run))
		}
	}
	return string(out)
}
