/*
 * A full ring, in nic/shm/ring.c, doorbell.c and polling.c: a writer that sleeps until there is
 * room is woken by the reader that makes it.
 *
 * Flaw 1: zrndv_shm_notify_writer has no fence
 * Flaw 2: the writer sleeps without a last look at the tail
 */
#define FRAMES 4

#define THREADS 2
#define CELLS 3
#define DEPTH 16
#define WRITTEN 0
#define TAIL 1
#define WANTS_ROOM 2
#include "memory.pml"
#include "socket.pml"

active proctype writer()
{
	byte frame, tail, now;

	for (frame : 1 .. FRAMES) {
		load(TAIL, ACQUIRE, tail);
		do
		:: tail == frame - 1 -> break
		:: else ->
			store(WANTS_ROOM, 1, SEQ_CST);
			fence(0);
			load(TAIL, SEQ_CST, now);
			if
			:: now == tail || FLAW == 2 -> sleep()
			:: else
			fi;
			load(TAIL, ACQUIRE, tail)
		od;
		store(WRITTEN, frame, RELEASE)
	}
}

active proctype reader()
{
	byte frame, word;

	for (frame : 1 .. FRAMES) {
		/* Blocks rather than spins, so that a writer left asleep shows as a deadlock. */
		LATEST(WRITTEN) == frame;
		do
		:: word == frame -> break
		:: else -> load(WRITTEN, ACQUIRE, word)
		od;
		store(TAIL, frame, RELEASE);
		fence(1);
		wake_if(WANTS_ROOM, word)
	}
}
