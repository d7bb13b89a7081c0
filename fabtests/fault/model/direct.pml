/*
 * The revocation of a region, in nic/shm/direct.c: once its close has returned, no direct read or
 * write touches it. The initiator makes three, from its cache if it can, and may be killed during
 * any of them; the close must return all the same.
 *
 * Flaw 1: the close has no fence between changing the table and looking at the claim
 * Flaw 2: the initiator has no fence between its claim and its search
 * Flaw 3: the close leaves the generation as it is
 * Flaw 4: the close does not wait for a claim
 * Flaw 5: the initiator ends its claim without release ordering
 * Flaw 6: the close waits for the claim of a peer that has no lease
 * Flaw 7: the initiator caches an entry under a generation that it loads after the search
 * Flaw 8: the close changes the generation only after it has waited
 */
#define THREADS 2
#define CELLS 5
#define DEPTH 8
#define ENTRY 0
#define GENERATION 1
#define CLAIM 2
#define LEASE 3
#define REGION 4
#include "memory.pml"

#define GONE 1
#define USED 1 /* an active claim is above this */
#define NONE 9

active proctype target()
{
	byte claim, later, old;

	store(ENTRY, GONE, RELEASE);
	fence(1);
	load(CLAIM, SEQ_CST, claim);
	if
	:: claim ->
		if
		:: FLAW != 3 && FLAW != 8 -> update(GENERATION, old, old + 1)
		:: else
		fi;
		load(CLAIM, SEQ_CST, claim);
		later = claim;
		do
		:: claim <= USED || later != claim || FLAW == 4 -> break
		:: else ->
			if
			:: LATEST(CLAIM) != claim -> load(CLAIM, SEQ_CST, later)
			:: LATEST(LEASE) == GONE && FLAW != 6 ->
				d_step { observe(LEASE, LAST(LEASE), ACQUIRE, old); skip };
				break
			fi
		od;
		if
		:: FLAW == 8 -> update(GENERATION, old, old + 1)
		:: else
		fi
	:: else
	fi;
	touch(REGION, 0)
}

active proctype initiator()
{
	byte move, generation, entry, known = NONE;

	for (move : 1 .. 3) {
		store(CLAIM, USED + move, SEQ_CST);
		fence(2);
		load(GENERATION, SEQ_CST, generation);
		if
		:: generation == known -> entry = 0
		:: else ->
			load(ENTRY, RELAXED, entry);
			if
			:: FLAW == 7 -> load(GENERATION, SEQ_CST, generation)
			:: else
			fi;
			known = (entry == GONE -> NONE : generation)
		fi;
		if
		:: entry != GONE -> touch(REGION, 0)
		:: else
		fi;
		if
		:: store(CLAIM, USED, UNLESS(5, RELEASE))
		:: store(LEASE, GONE, RELEASE); break
		fi
	}
}
