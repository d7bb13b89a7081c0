/*
 * Holds and recalls, in nic/shm/hold.c: each of two short writes is applied exactly once, and in
 * order, whether its reader serves it or its writer recalls it. The reader's tail is not modelled,
 * since a recall may list frames that have been served.
 *
 * Flaw 1: the reader raises its flag without ordering it before its look at the writer's
 * Flaw 2: the writer raises its flag without ordering it before its look at the reader's
 * Flaw 3: the reader ends its hold without release ordering
 * Flaw 4: the writer ends its recall without release ordering
 * Flaw 5: the reader loads the frame's mark before its hold
 * Flaw 6: a reader that backs off does not put its count back
 */
#define THREADS 2
#define CELLS 4
#define DEPTH 9
#define HOLD 0
#define RECALLING 1
#define MARKS 2 /* a bit for each frame */
#define REGION 3
#include "memory.pml"

#define FRAMES 2
#define HOLDING 1

inline apply(frame)
{
	assert(LATEST(REGION) == frame);
	touch(REGION, frame + 1)
}

/* Each poll takes one frame. The last waits until the writer has finished, and takes the rest. */
active proctype reader()
{
	byte poll, received, recalling, marks;

	for (poll : 1 .. 3) {
		poll < 3 || _nr_pr == 1;
		if
		:: FLAW == 5 -> load(MARKS, RELAXED, marks)
		:: else
		fi;
		store(HOLD, HOLDING, UNLESS(1, SEQ_CST));
		do
		:: load(RECALLING, SEQ_CST, recalling);
			if
			:: !recalling || poll < 3 -> break
			:: else
			fi
		od;
		do
		:: recalling || received == FRAMES -> break
		:: else ->
			if
			:: FLAW != 5 -> load(MARKS, RELAXED, marks)
			:: else
			fi;
			if
			:: !(marks & 1 << received) -> apply(received)
			:: else
			fi;
			received++;
			if
			:: poll < 3 -> break
			:: else
			fi
		od;
		store(HOLD, (FLAW == 6 && recalling -> 0 : received << 1), UNLESS(3, RELEASE))
	}
	assert(LATEST(REGION) == FRAMES)
}

active proctype writer()
{
	byte pass, hold, frame, marks;

	for (pass : 1 .. 2) {
		store(RECALLING, 1, UNLESS(2, SEQ_CST));
		load(HOLD, SEQ_CST, hold);
		for (frame : hold >> 1 .. FRAMES - 1) {
			if
			:: !(hold & HOLDING) && !(marks & 1 << frame) ->
				if
				:: apply(frame);
					marks = marks | 1 << frame;
					store(MARKS, marks, RELAXED)
				:: break
				fi
			:: else
			fi
		}
		store(RECALLING, 0, UNLESS(4, RELEASE))
	}
}
