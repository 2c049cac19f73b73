package apptest

import "k8s.io/client-go/tools/cache"

// A CountingIndexer counts the objects that its look-ups return, so that a test can
// see how work grows without timing it.
type CountingIndexer struct {
	cache.Indexer
	Read *int
}

// List counts everything.
func (c CountingIndexer) List() []any {
	objects := c.Indexer.List()
	*c.Read += len(objects)
	return objects
}

// ByIndex counts what it finds, and one for the look-up.
func (c CountingIndexer) ByIndex(index, value string) ([]any, error) {
	objects, err := c.Indexer.ByIndex(index, value)
	*c.Read += 1 + len(objects)
	return objects, err
}
