/*
 * Promotion and demotion, in nic/shm/promotion.c and polling.c: a writer moves between its lane and
 * its ring at any moment, and frees the ring's pages between uses. Frames arrive once and in order,
 * and the ring is never cleared while the reader is in it. lane.pml and ring.pml check the two by
 * themselves, so here neither wraps, and a frame is only its number.
 *
 * Flaw 1: the lane's marker is stored without release
 * Flaw 2: the lane's marker is loaded without acquire
 * Flaw 3: the tail that passes the ring's marker is stored without release
 * Flaw 4: the ring is freed once the reader has come to it, and not once it has left
 * Flaw 5: the ring is not cleared before its next use
 */
#define FRAMES 3
#define PROMOTIONS 2
#define ENTRIES (FRAMES + 2 * PROMOTIONS)
#define LINES (FRAMES + 1)
#define MARKER 99

#define THREADS 2
#define CELLS (ENTRIES + LINES + 2)
#define DEPTH 9
#define ENTRY(position) (position)
#define LINE(position) (ENTRIES + (position))
#define TAIL (ENTRIES + LINES)
#define PAGES (TAIL + 1) /* stands for any access to the ring */
#include "memory.pml"

#define UNUSED 0
#define IN_USE 1
#define LEFT 2

active proctype writer()
{
	byte state, frame = 1, lane_head, head, ring_at, promotions, tail;

	do
	:: frame > FRAMES -> break
	:: frame <= FRAMES && state == IN_USE -> store(LINE(head), frame, RELEASE); head++; frame++
	:: frame <= FRAMES && state != IN_USE ->
		store(ENTRY(lane_head), frame, RELEASE);
		lane_head++;
		frame++
	:: state == UNUSED && promotions < PROMOTIONS ->
		store(ENTRY(lane_head), MARKER, UNLESS(1, RELEASE));
		d_step { lane_head++; ring_at = lane_head; promotions++; state = IN_USE }
	:: state == IN_USE ->
		store(LINE(head), MARKER, RELEASE);
		d_step { head++; lane_head++; state = LEFT }
	:: state == LEFT ->
		load(TAIL, ACQUIRE, tail);
		if
		:: tail > ring_at || (FLAW == 4 && tail == ring_at) ->
			touch(PAGES, 0);
			do
			:: head && FLAW != 5 -> head--; store(LINE(head), 0, RELAXED)
			:: else -> break
			od;
			head = 0;
			state = UNUSED
		:: else
		fi;
		tail = 0
	od
}

active proctype reader()
{
	byte frame = 1, lane_tail, tail, word;
	bool hot;

	do
	:: frame > FRAMES -> break
	:: else ->
		if
		:: hot -> load(LINE(tail), ACQUIRE, word)
		:: else -> load(ENTRY(lane_tail), UNLESS(2, ACQUIRE), word)
		fi;
		if
		:: !word
		:: word == MARKER ->
			if
			:: hot -> touch(PAGES, 0)
			:: else
			fi;
			d_step { lane_tail++; tail = 0; hot = !hot }
			store(TAIL, lane_tail, UNLESS(3, RELEASE))
		:: else ->
			assert(word == frame);
			d_step { frame++; tail = tail + hot; lane_tail = lane_tail + !hot }
		fi;
		word = 0
	od
}
