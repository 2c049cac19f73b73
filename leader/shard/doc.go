// Package shard lets every replica of an operator work. A [Group] takes the place of an
// elector, on the same Lease:
//
//	group.Guard(queue.Run)
//
// Each key hashes to one of 256 slots, and each slot is with one member at a time. A slot has
// the promises of a term in package leader: its reconciles are cancelled and awaited before it
// moves, [leader.Check] and [leader.Token] work on their contexts, and a gained slot starts
// from a current cache and a resync. A join or a leave moves only the slots that it must.
//
// A queue under a group needs requeue.Config.ShardKey. Keys that share state must share that
// string. Caches are not divided: this spreads work, not memory.
//
// A member needs the elector's verbs on its Lease, and patch. While any member lives, a plain
// elector sees the Lease as held, and while one of those holds it, the group waits. So an
// operator can be rolled to shards and back. Up to 16 replicas are members; others stand by.
package shard
