/*
 * The doorbell of nic/shm/doorbell.c and polling.c: a reader that sleeps gets every frame,
 * while it accepts rings and moves them in and out of its polling set at any moment. The
 * tick's sweep, which would hide a lost notification, is left out. The writers share a word of
 * the doorbell. Stores that a fence follows are relaxed here, which is weaker and keeps the
 * search small.
 *
 * Flaw 1: zrndv_shm_notify_reader has no fence
 * Flaw 2: zrndv_shm_arm has no fence
 * Flaw 3: set_notify_mode has no fence
 * Flaw 4: the writer sets the summary before its bit
 * Flaw 5: the reader stops polling a ring without a last look
 *
 * Also: -DWRITERS=1 -DFRAMES=2 -DEVICTIONS=0
 * Also: -DWRITERS=2 -DFRAMES=1 -DEVICTIONS=0
 */
#ifndef WRITERS
#define WRITERS 1
#define FRAMES 1
#define EVICTIONS 1
#endif

#define THREADS (WRITERS + 1)
#define CELLS (2 * WRITERS + 3)
#define DEPTH 14
#define WRITTEN(link) (link)
#define MODE(link) (WRITERS + link)
#define BITS (2 * WRITERS)
#define SUMMARY (BITS + 1)
#define ASLEEP (BITS + 2)
#include "memory.pml"
#include "socket.pml"

#define UNSET 0
#define WAKE 1
#define DOORBELL 2

#define UNPOLLED 0
#define POLLED 1
#define EVICTING 2

bool accepted;

inline ring_doorbell(number)
{
#if FLAW == 4
	update(SUMMARY, word, 1);
	update(BITS, word, word | 1 << number);
#else
	update(BITS, word, word | 1 << number);
	load(SUMMARY, SEQ_CST, word);
	if
	:: !word -> update(SUMMARY, word, 1)
	:: else
	fi;
#endif
	word = 0
}

active [WRITERS] proctype writer()
{
	byte frame, mode, word;

	/* One writer is enough to race with the acceptance of its ring. */
	WRITERS == 1 || accepted;
	for (frame : 1 .. FRAMES) {
		store(WRITTEN(_pid), frame, RELAXED);
		fence(1);
		load(MODE(_pid), SEQ_CST, mode);
		if
		:: mode == UNSET
		:: mode == WAKE -> wake_if(ASLEEP, word)
		:: mode == DOORBELL -> ring_doorbell(_pid); wake_if(ASLEEP, word)
		fi;
		mode = 0
	}
	atomic { skip; forget(MINE) }
}

inline set_notify_mode(value)
{
	store(MODE(link), value, RELAXED);
	fence(3)
}

inline read_ring()
{
	load(WRITTEN(link), ACQUIRE, word);
	d_step { left = left - (word - read[link]); read[link] = word; word = 0 }
}

inline schedule_if_readable()
{
	load(WRITTEN(link), ACQUIRE, word);
	if
	:: word != read[link] && FLAW != 5 -> ring_doorbell(link)
	:: else -> word = 0
	fi
}

inline poll()
{
	for (link : 0 .. WRITERS - 1) {
		if
		:: state[link] != UNPOLLED -> read_ring()
		:: else
		fi
	}
	load(SUMMARY, RELAXED, word);
	if
	:: word ->
		update(SUMMARY, word, 0);
		update(BITS, bits, 0);
		for (link : 0 .. WRITERS - 1) {
			if
			:: bits & 1 << link && state[link] == UNPOLLED ->
				/* The polling set may be full. */
				if
				:: EVICTIONS -> state[link] = POLLED; set_notify_mode(WAKE)
				:: true
				fi;
				read_ring()
			:: else
			fi
		}
		bits = 0
	:: else
	fi
}

inline tick()
{
	link = 0;
	if
	:: state[0] == POLLED && evictions < EVICTIONS -> evictions++; state[0] = EVICTING; set_notify_mode(DOORBELL)
	:: state[0] == EVICTING -> state[0] = UNPOLLED; schedule_if_readable()
	:: true
	fi
}

inline arm_and_sleep()
{
	store(ASLEEP, 1, RELAXED);
	fence(2);
	for (link : 0 .. WRITERS - 1) {
		if
		:: state[link] != UNPOLLED -> load(WRITTEN(link), ACQUIRE, word); bits = bits | word != read[link]
		:: else
		fi
	}
	load(SUMMARY, RELAXED, word);
	if
	:: !word && !bits -> sleep()
	:: else
	fi;
	d_step { word = 0; bits = 0 }
	store(ASLEEP, 0, RELAXED)
}

active proctype reader()
{
	byte state[WRITERS], read[WRITERS];
	byte left = WRITERS * FRAMES, link, word, bits, evictions;

	for (link : 0 .. WRITERS - 1) {
		if
		:: EVICTIONS -> state[link] = POLLED; set_notify_mode(WAKE)
		:: true -> set_notify_mode(DOORBELL); schedule_if_readable()
		fi
	}
	accepted = true;
	do
	:: left -> tick(); arm_and_sleep(); poll()
	:: else -> break
	od
}
