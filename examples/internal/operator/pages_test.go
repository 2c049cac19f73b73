package operator

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// A sizedList serves objects of the given sizes. A header says where the next page begins.
type sizedList []int

func (l sizedList) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	start, _ := strconv.Atoi(req.URL.Query().Get("continue"))
	limit, _ := strconv.Atoi(req.URL.Query().Get("limit"))
	end, size := min(start+limit, len(l)), 0
	for _, n := range l[start:end] {
		size += n
	}
	w.Header().Set("Next", strconv.Itoa(end))
	reply := w.Result()
	reply.Body = io.NopCloser(io.LimitReader(zeros{}, int64(size)))
	return reply, nil
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestEveryObjectArrivesInPagesThatFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		list := sizedList(rapid.SliceOfN(rapid.SampledFrom([]int{100, 100, 100, 5 << 10, 200 << 10, 1200 << 10}), 0, 12).Draw(t, "sizes"))
		limit, transport := rapid.IntRange(1, 500).Draw(t, "limit"), limitPages(list)
		for start := 0; start < len(list); {
			reply, err := transport.RoundTrip(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/pods?limit="+strconv.Itoa(limit)+"&continue="+strconv.Itoa(start), nil))
			if err != nil {
				t.Fatal(err)
			}
			got, err := io.Copy(io.Discard, reply.Body)
			_ = reply.Body.Close()
			end, _ := strconv.Atoi(reply.Header.Get("Next"))
			want := 0
			for _, n := range list[start:end] {
				want += n
			}
			if err != nil || int(got) != want || end <= start || end-start > limit || got > maxPageBytes && end-start > 1 {
				t.Fatalf("objects %d to %d took %d bytes of %d: %v", start, end, got, want, err)
			}
			start = end
		}
	})
}
