package cachesync

// SetSmallType lets a few objects stand for a large type.
func (c *Cache) SetSmallType(objects int) { c.small = objects }

// RestartWatch ends the watch of an informer that is ours, as the start of an outage does.
func (c *Cache) RestartWatch() { c.feed.restart() }
