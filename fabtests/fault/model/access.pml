/*
 * Revocable access, in nic/shm/access.c: once mem_dereg has returned, no put writes to
 * the buffer, and no get succeeds with bytes that the user wrote afterwards. The word's
 * operations count only as acq_rel: seq_cst does not order them with later plain stores.
 * The socket may hang up at any time. The peer lives, so it keeps its lease (nic/shm/lease.c).
 *
 * Flaw 1: mem_dereg has no fence after it clears the word
 * Flaw 2: get has no fence before its second check of the word
 * Flaw 3: mem_dereg does not wait for a claim
 * Flaw 4: put gives up its claim without release ordering
 * Flaw 5: mem_dereg takes a socket that has hung up, and not the lease, for the peer's end
 */
#define THREADS 2
#define CELLS 3
#define DEPTH 8
#define WORD 0
#define GET_BUFFER 1
#define PUT_BUFFER 2
#include "memory.pml"

#define OPEN 0
#define CLAIMED 1
#define CLEAR 2
#define REUSED 1

bool hung_up;

inline swap_if_open(new)
{
	d_step {
		observe(WORD, LAST(WORD), ACQUIRE, word);
		if
		:: word == OPEN -> append(WORD, new, ACQ_REL)
		:: else
		fi;
		skip
	}
}

active proctype owner()
{
	byte word = CLAIMED;

	do
	:: word == OPEN -> break
	:: FLAW == 5 && hung_up -> break
	:: else -> swap_if_open(CLEAR); word = (FLAW == 3 -> OPEN : word)
	od;
	fence(1);
	store(GET_BUFFER, REUSED, RELAXED);
	touch(PUT_BUFFER, REUSED)
}

active proctype peer()
{
	byte word, bytes, segment;

	for (segment : 1 .. 2) {
		if
		:: hung_up = true
		:: skip
		fi;
		if
		:: load(WORD, ACQUIRE, word);
			if
			:: word == OPEN ->
				load(GET_BUFFER, RELAXED, bytes);
				fence(2);
				load(WORD, ACQUIRE, word);
				assert(word != OPEN || bytes != REUSED)
			:: else
			fi
		:: swap_if_open(CLAIMED);
			if
			:: word == OPEN -> touch(PUT_BUFFER, 0); store(WORD, OPEN, UNLESS(4, RELEASE))
			:: else
			fi
		fi
	}
}
