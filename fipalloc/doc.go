// Package fipalloc gives each key exactly one floating IP, however often a
// reconcile fails, is repeated, or runs in two places.
//
// The cloud is the only record. The request that creates an address also stores
// a [Mark] of its owner and key, so no crash or lost reply leaves one that cannot
// be found. [Allocator.Ensure] looks before it creates, looks again afterwards,
// and deletes any duplicates.
//
// Once the requests in flight have landed, one Ensure leaves exactly one address
// for its key, and one [Allocator.Release] leaves none. An address that Ensure has
// returned stays the key's until Release, provided that keys are not reused (use
// UIDs), the target does not change while a create is in flight, and
// Config.Settle exceeds the cloud's commit delay by a second.
//
// An address without this owner's mark is never deleted or marked.
package fipalloc
