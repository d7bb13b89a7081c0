/*
 * C11's atomics, for the models that include this. They define THREADS, CELLS and DEPTH.
 *
 * A cell keeps every value stored in it. A thread's view says, for each cell, the oldest
 * value that it may still read, and a load picks any from there on. Views pass between
 * threads only by release and acquire, and by seq_cst operations. A load never sees a
 * store that has yet to run: `touch` finds the races where that would matter.
 */
#define RELAXED 0
#define ACQUIRE 1
#define RELEASE 2
#define ACQ_REL 3
#define SEQ_CST 7

/* -DFLAW=n weakens one step, which must make the model fail. */
#ifndef FLAW
#define FLAW 0
#endif
#define UNLESS(flaw, order) (FLAW == flaw -> RELAXED : order)

typedef view { byte at[CELLS] };
typedef history { byte last; byte value[DEPTH]; view released[DEPTH] };

history memory[CELLS];
view seen[THREADS];
view total; /* what the seq_cst operations so far have made visible */
byte pick;
hidden byte each;

#define MINE seen[_pid]
#define LAST(cell) memory[cell].last
#define LATEST(cell) memory[cell].value[LAST(cell)]
#define MAX(a, b) (a > b -> a : b)

inline join(into, from)
{
	for (each : 0 .. CELLS - 1) {
		into.at[each] = MAX(into.at[each], from.at[each])
	}
	skip
}

/* A view that nobody needs would only multiply the states. */
inline forget(old)
{
	for (each : 0 .. CELLS - 1) {
		old.at[each] = 0
	}
	skip
}

inline observe(cell, index, order, result)
{
	MINE.at[cell] = index;
	result = memory[cell].value[index];
	if
	:: order & ACQUIRE -> join(MINE, memory[cell].released[index])
	:: else
	fi
}

inline append(cell, new, order)
{
	memory[cell].value[LAST(cell) + 1] = new;
	LAST(cell)++;
	MINE.at[cell] = LAST(cell);
	total.at[cell] = (order == SEQ_CST -> LAST(cell) : total.at[cell]);
	if
	:: order & RELEASE -> join(memory[cell].released[LAST(cell)], MINE)
	:: else
	fi
}

inline load(cell, order, result)
{
	atomic {
		pick = (order == SEQ_CST -> MAX(MINE.at[cell], total.at[cell]) : MINE.at[cell]);
		do
		:: pick < LAST(cell) -> pick++
		:: true -> break
		od;
		skip;
		d_step { observe(cell, pick, order, result); pick = 0 }
	}
}

inline store(cell, new, order)
{
	d_step { append(cell, new, order); skip }
}

/* A seq_cst read-modify-write; `new` may use `old`. It continues a release sequence. */
inline update(cell, old, new)
{
	d_step { observe(cell, LAST(cell), SEQ_CST, old); append(cell, new, SEQ_CST); skip }
}

inline fence(flaw)
{
	d_step {
		if
		:: FLAW != flaw || !flaw -> join(MINE, total); join(total, MINE)
		:: else
		fi;
		skip
	}
}

/* A plain access. It is a data race unless the one before it happens before it. */
inline touch(cell, new)
{
	d_step { assert(MINE.at[cell] == LAST(cell)); append(cell, new, RELAXED); skip }
}
