/*
 * zrndv_lane_notify_reader, in nic/shm/doorbell.c: a reader that sleeps gets every frame of a lane,
 * though each side maps the other's memory at a moment of its own, and though the writer has no fence
 * before it rings the doorbell. The tick's sweep, which would hide a lost notification, is left out.
 *
 * Flaw 1: the writer has no fence before it looks for the acceptance
 * Flaw 2: zrndv_shm_add_reader has no fence
 */
#define FRAMES 2

#define THREADS 2
#define CELLS 5
#define DEPTH 12
#define WRITTEN 0
#define ACCEPTED 1
#define BITS 2
#define SUMMARY 3
#define ASLEEP 4
#include "memory.pml"
#include "socket.pml"

active proctype writer()
{
	byte frame, word;
	bool mapped;

	for (frame : 1 .. FRAMES) {
		store(WRITTEN, frame, RELEASE);
		if
		:: true ->
			mapped = true;
			update(BITS, word, 1);
			load(SUMMARY, SEQ_CST, word);
			if
			:: !word -> update(SUMMARY, word, 1)
			:: else
			fi;
			wake_if(ASLEEP, word)
		:: !mapped ->
			fence(1);
			load(ACCEPTED, SEQ_CST, word);
			d_step {
				if
				:: word -> readable = true; join(carried, MINE)
				:: else
				fi;
				word = 0
			}
		fi
	}
	atomic { skip; forget(MINE) }
}

active proctype reader()
{
	byte read, word;

	store(ACCEPTED, 1, RELAXED);
	fence(2);
	load(WRITTEN, ACQUIRE, read);
	do
	:: read == FRAMES -> break
	:: else ->
		store(ASLEEP, 1, RELAXED);
		fence(0);
		load(SUMMARY, RELAXED, word);
		if
		:: !word -> sleep()
		:: else
		fi;
		update(SUMMARY, word, 0);
		update(BITS, word, 0);
		word = 0;
		load(WRITTEN, ACQUIRE, read)
	od
}
