package cachesync

// SetSmallType lets a few objects stand for a large type.
func (c *Cache) SetSmallType(objects int) { c.small = objects }
