package requeuetest

// RealTimeout lets a test shorten the limit on a bubble.
var RealTimeout = &realTimeout
