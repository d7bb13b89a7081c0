/*
 * The ring of nic/shm/ring.h: frames arrive whole, once and in order, and no line is
 * written while it is read. The first word of a frame's second line is payload, which
 * may look like the prefix that the reader will expect there on the next lap.
 *
 * Flaw 1: the prefix is stored without release
 * Flaw 2: the prefix is loaded without acquire
 * Flaw 3: the tail is stored without release
 * Flaw 4: the tail is loaded without acquire
 * Flaw 5: old payload that looks like a prefix is left in place
 */
#define LINES 3
#define FRAMES 5
#define START LINES

#define THREADS 2
#define CELLS (2 * LINES + 1)
#define DEPTH 11
#define PREFIX(position) ((position) % LINES)
#define BYTES(position) (LINES + (position) % LINES)
#define TAIL (2 * LINES) /* counted from START */
#include "memory.pml"

#define SEQ(prefix) ((prefix) / 4)
#define LENGTH(prefix) ((prefix) % 4)

active proctype writer()
{
	byte head = START, tail, frame, lines, after;

	for (frame : 1 .. FRAMES) {
		select (lines : 1 .. 2);
		do
		:: head - START - tail <= LINES - lines -> break
		:: else -> load(TAIL, UNLESS(4, ACQUIRE), tail)
		od;
		touch(BYTES(head), frame);
		/* A frame that starts on the last line runs on into the slack. */
		if
		:: lines == 2 && PREFIX(head + 1) ->
			touch(BYTES(head + 1), frame);
			store(PREFIX(head + 1), (head + 1 + LINES) * 4 + 1, RELAXED)
		:: else
		fi;
		load(PREFIX(head + lines), RELAXED, after);
		if
		:: SEQ(after) == head + lines && FLAW != 5 -> store(PREFIX(head + lines), 0, RELAXED)
		:: else
		fi;
		store(PREFIX(head), head * 4 + lines, UNLESS(1, RELEASE));
		head = head + lines
	}
}

active proctype reader()
{
	byte tail = START, frame, prefix;

	for (frame : 1 .. FRAMES) {
		do
		:: SEQ(prefix) == tail -> break
		:: else -> load(PREFIX(tail), UNLESS(2, ACQUIRE), prefix)
		od;
		assert(LATEST(BYTES(tail)) == frame);
		touch(BYTES(tail), 0);
		if
		:: LENGTH(prefix) == 2 && PREFIX(tail + 1) ->
			assert(LATEST(BYTES(tail + 1)) == frame);
			touch(BYTES(tail + 1), 0)
		:: else
		fi;
		tail = tail + LENGTH(prefix);
		store(TAIL, tail - START, UNLESS(3, RELEASE))
	}
}
