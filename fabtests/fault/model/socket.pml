/* The socket that wakes a sleeper. A lost wake-up leaves its thread blocked here for good. */
bool readable;
view carried;

inline wake_if(flag, was)
{
	load(flag, SEQ_CST, was);
	if
	:: was ->
		update(flag, was, 0);
		if
		:: was -> d_step { readable = true; join(carried, MINE) }
		:: else
		fi
	:: else
	fi;
	was = 0
}

inline sleep()
{
	d_step { readable; readable = false; join(MINE, carried); forget(carried) }
}
