package requeue

// fanOut is how many children a slot of the heap has. Four make it half as deep
// as two would, and take no more room than a cache line.
const fanOut = 4

// A heap holds the delayed entries, with the earliest on top.
//
// With container/heap, each comparison would be an indirect call that reads two
// entries from anywhere in memory, which is a quarter of the cost of AddAfter.
type heap[K comparable] []slot[K]

// A slot repeats its entry's time, so that ordering reads no entry.
type slot[K comparable] struct {
	due   instant
	entry *entry[K]
}

func (h *heap[K]) push(e *entry[K]) {
	*h = append(*h, slot[K]{})
	h.siftUp(len(*h)-1, slot[K]{e.due, e})
}

// moveEarlier moves an entry whose time has become earlier.
func (h heap[K]) moveEarlier(e *entry[K]) { h.siftUp(int(e.index), slot[K]{e.due, e}) }

// remove lets the gap that e leaves sink to the bottom, and fills it with the
// last slot. That one is likely to be late, so it seldom rises far.
func (h *heap[K]) remove(e *entry[K]) {
	end := len(*h) - 1
	last := (*h)[end]
	(*h)[end], *h = slot[K]{}, (*h)[:end]
	if last.entry != e {
		h.siftUp(h.siftDown(int(e.index)), last)
	}
}

// siftUp puts s in the gap, or as far above it as s belongs.
func (h heap[K]) siftUp(gap int, s slot[K]) {
	for gap > 0 {
		parent := (gap - 1) / fanOut
		if h[parent].due <= s.due {
			break
		}
		h.put(gap, h[parent])
		gap = parent
	}
	h.put(gap, s)
}

// siftDown fills a gap with its earliest child until it has none, and returns where it is then.
func (h heap[K]) siftDown(gap int) int {
	for first := gap*fanOut + 1; first < len(h); first = gap*fanOut + 1 {
		earliest, due := 0, never
		for i, child := range h[first:min(first+fanOut, len(h))] {
			if child.due < due {
				earliest = i
			}
			due = min(due, child.due)
		}
		h.put(gap, h[first+earliest])
		gap = first + earliest
	}
	return gap
}

func (h heap[K]) put(i int, s slot[K]) { h[i], s.entry.index = s, int32(i) }
