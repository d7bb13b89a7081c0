/*
 * A lane, in nic/shm/lane.c, bank.c and doorbell.c: frames arrive whole and in order, no cell is
 * written while it is read, and a writer that sleeps until there is room is woken.
 *
 * Flaw 1: the entry is stored without release
 * Flaw 2: the tail is loaded without acquire
 * Flaw 3: zrndv_lane_notify_writer has no fence
 * Flaw 4: the writer's sleeps are flagged and not counted
 *
 * Also: -DENTRIES=2 -DFRAMES=4
 */
#ifndef ENTRIES
#define ENTRIES 1
#define FRAMES 3
#endif

#define THREADS 2
#define CELLS (2 * ENTRIES + 2)
#define DEPTH 12
#define ENTRY(position) ((position) % ENTRIES)
#define BYTES(position) (ENTRIES + (position) % ENTRIES)
#define TAIL (2 * ENTRIES)
#define WANTS_ROOM (TAIL + 1)
#include "memory.pml"

/* The socket. It carries no view here, which is weaker than the truth. */
bool readable;

active proctype writer()
{
	byte head, tail, sleeps, now;

	for (head : 0 .. FRAMES - 1) {
		do
		:: head - tail < ENTRIES -> break
		:: else ->
			sleeps = (FLAW == 4 -> 1 : sleeps + 1);
			store(WANTS_ROOM, sleeps, RELAXED);
			fence(0);
			load(TAIL, RELAXED, now);
			if
			:: now == tail -> d_step { readable; readable = false }
			:: else
			fi;
			now = 0;
			load(TAIL, UNLESS(2, ACQUIRE), tail)
		od;
		touch(BYTES(head), head + 1);
		store(ENTRY(head), head + 1, UNLESS(1, RELEASE))
	}
}

active proctype reader()
{
	byte tail, woken_for, word;

	for (tail : 0 .. FRAMES - 1) {
		/* Blocks rather than spins, so that a writer left asleep shows as a deadlock. */
		LATEST(ENTRY(tail)) == tail + 1;
		do
		:: word == tail + 1 -> break
		:: else -> load(ENTRY(tail), ACQUIRE, word)
		od;
		assert(LATEST(BYTES(tail)) == tail + 1);
		touch(BYTES(tail), 0);
		store(TAIL, tail + 1, RELEASE);
		fence(3);
		load(WANTS_ROOM, SEQ_CST, word);
		d_step { readable = readable || word != woken_for; woken_for = word; word = 0 }
	}
}
