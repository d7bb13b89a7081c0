/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The single-copy back ends (nic/shm/scopy.c). The test forks a child, the owner, which on command
 * registers, fills and checks its own memory, while the test gets from it and puts to it. A back
 * end whose device or library is missing is skipped.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include "nic/shm/backend.h"
#include "nic/shm/scopy.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
/* More than XPMEM keeps attached. Few of its pages are touched. */
#define HEAP (1024 * ZRNDV_MIB)
#define WINDOW (16 * ZRNDV_MIB)

enum verb { REG, REG_WRITABLE, DEREG, FILL, CHECK, REMAP, UNMAP };

/* The iovecs lie in the owner's heap, which has the same address as ours. */
struct command {
	enum verb verb;
	struct iovec iov[ZRNDV_IOV_MAX];
	size_t count;
	uint64_t value; /* a seed or a cookie */
};

struct reply {
	int result;
	struct zrndv_scopy_desc desc;
};

static struct {
	struct zrndv_scopy *scopy;
	struct zrndv_scopy_peer *peer;
	struct zrndv_stats stats;
	char *heap;
	int sock;
	pid_t owner;
} side;

/* Fills the pieces as one run of bytes, or counts the bytes that differ from that. */
static int pattern(const struct iovec *iov, size_t count, uint64_t seed, bool fill)
{
	size_t at = 0;
	int wrong = 0;

	for (size_t i = 0; i < count; i++) {
		uint8_t *bytes = iov[i].iov_base;

		for (size_t k = 0; k < iov[i].iov_len; k++, at++) {
			if (fill)
				bytes[k] = (uint8_t)(at % 251 + seed);
			wrong += bytes[k] != (uint8_t)(at % 251 + seed);
		}
	}
	return wrong;
}

static int execute(const struct command *command, struct zrndv_scopy_desc *desc)
{
	struct zrndv_span span = { command->iov, command->count, 0, 0 };
	const struct iovec *first = command->iov;

	switch (command->verb) {
	case REG:
	case REG_WRITABLE:
		zrndv_iov_total(span.iov, span.count, &span.len);
		return zrndv_scopy_reg(side.peer, &span, command->verb != REG, desc);
	case DEREG:
		zrndv_scopy_dereg(side.peer, command->value);
		return 0;
	case REMAP:
		return mmap(first->iov_base, first->iov_len, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED;
	case UNMAP:
		return munmap(first->iov_base, first->iov_len);
	default:
		return pattern(command->iov, command->count, command->value, command->verb == FILL);
	}
}

static bool connect_peer(enum zrndv_single_copy back_end, pid_t pid)
{
	struct zrndv_params params = { .single_copy = back_end, .knem_dma_threshold = ZRNDV_UNSET };
	struct zrndv_scopy_attr mine, theirs;

	side.scopy = zrndv_scopy_open(&params, &side.stats, &mine);
	if (write(side.sock, &mine, sizeof(mine)) < 0 ||
	    read(side.sock, &theirs, sizeof(theirs)) != sizeof(theirs))
		return false;
	side.peer = zrndv_scopy_peer_open(side.scopy, &theirs, pid);
	return side.peer;
}

static _Noreturn void serve(enum zrndv_single_copy back_end)
{
	struct reply reply = { 0 };
	struct command command;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (!connect_peer(back_end, getppid()))
		_exit(1);
	while (read(side.sock, &command, sizeof(command)) == sizeof(command)) {
		reply.result = execute(&command, &reply.desc);
		if (write(side.sock, &reply, sizeof(reply)) < 0)
			break;
	}
	_exit(0);
}

static void start(enum zrndv_single_copy back_end)
{
	static const char *const devices[] = {
		[ZRNDV_SINGLE_XPMEM] = "/dev/xpmem", [ZRNDV_SINGLE_KNEM] = "/dev/knem"
	};
	const char *device = back_end < ZRNDV_COUNT(devices) ? devices[back_end] : NULL;
	int ends[2];

	if (device ? access(device, R_OK | W_OK) : zrndv_cma_open())
		cr_skip_test("%s cannot be used here", device ? device : "process_vm_readv");
	side.heap = mmap(NULL, HEAP, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	cr_assert_neq(side.heap, MAP_FAILED);
	cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	side.owner = fork();
	cr_assert_geq(side.owner, 0);
	side.sock = ends[!side.owner];
	close(ends[!!side.owner]);
	if (!side.owner)
		serve(back_end);
	cr_assert(connect_peer(back_end, side.owner));
}

static void stop(void)
{
	if (!side.owner)
		return;
	zrndv_scopy_peer_close(side.peer);
	zrndv_scopy_close(side.scopy);
	close(side.sock);
	waitpid(side.owner, NULL, 0);
}

static struct zrndv_scopy_desc ask(struct command command, enum verb verb, uint64_t value)
{
	struct reply reply;

	command.verb = verb;
	command.value = value;
	cr_assert_eq(write(side.sock, &command, sizeof(command)), sizeof(command));
	cr_assert_eq(read(side.sock, &reply, sizeof(reply)), sizeof(reply));
	cr_assert_eq(reply.result, 0, "the owner's step %d gave %d", verb, reply.result);
	return reply.desc;
}

static struct command one_piece(size_t offset, size_t len)
{
	return (struct command){ .iov = { { side.heap + offset, len } }, .count = 1 };
}

static int move(const struct command *local, size_t offset, size_t len,
		const struct zrndv_scopy_desc *desc, bool write)
{
	struct zrndv_span span = { local->iov, local->count, offset, len };

	return zrndv_scopy_move(side.peer, &span, desc, write, &(size_t){ 0 });
}

/* Has the owner fill and register one piece, gets it, and checks the bytes. */
static void fetch(struct command piece, uint64_t seed)
{
	struct zrndv_scopy_desc desc;

	ask(piece, FILL, seed);
	desc = ask(piece, REG, 0);
	cr_assert_eq(move(&piece, 0, piece.iov[0].iov_len, &desc, false), 0);
	cr_assert_eq(pattern(piece.iov, 1, seed, false), 0);
	ask(piece, DEREG, desc.cookie);
}

/* The sides are cut differently, with empty and unaligned pieces, and one across two windows. */
static void moves_pieces(enum zrndv_shm_event event)
{
	size_t edge = 3 * WINDOW - (uintptr_t)side.heap % WINDOW, total = 300000, part = 70001;
	char *at = side.heap;
	struct command theirs = { .iov = { { at + 5, 1 },
					   { at, 0 },
					   { at + edge - 99999, 200000 },
					   { at + 7, 99999 } },
				  .count = 4 };
	struct command mine = { .iov = { { at + 500001, 4097 }, { at + 3, total - 4097 } },
				.count = 2 };
	struct zrndv_scopy_desc desc;

	ask(theirs, FILL, 1);
	desc = ask(theirs, REG_WRITABLE, 0);
	for (int write = 0; write < 2; write++) {
		if (write)
			pattern(mine.iov, mine.count, 2, true);
		cr_assert_eq(move(&mine, part, total - part, &desc, write), 0);
		cr_assert_eq(move(&mine, 0, part, &desc, write), 0);
		cr_assert_eq(pattern(mine.iov, mine.count, 1 + write, false), 0);
		ask(theirs, CHECK, 1 + write);
	}
	cr_assert_eq(side.stats.nic_event[ZRNDV_SHM][event], 4);
}

static void refuses_bad_descs(enum zrndv_shm_event event)
{
	struct command piece = one_piece(0, 2 * PAGE), half = one_piece(0, PAGE);
	struct zrndv_scopy_desc good = ask(half, REG_WRITABLE, 0), bad = good;

	pattern(piece.iov, 1, 1, true);
	cr_assert_eq(move(&piece, 0, PAGE + 1, &good, true), -FI_EINVAL);
	cr_assert_eq(move(&piece, PAGE, 1, &good, false), -FI_EINVAL);
	bad.count = ZRNDV_IOV_MAX + 1;
	cr_assert_eq(move(&piece, 0, 1, &bad, false), -FI_EINVAL);
	bad = good;
	bad.iov[0].addr = UINT64_MAX - 8;
	cr_assert_eq(move(&piece, 0, 1, &bad, false), -FI_EINVAL);
	cr_assert_eq(pattern(piece.iov, 1, 1, false), 0);
	cr_assert_eq(side.stats.nic_event[ZRNDV_SHM][event], 0);
}

static void follows_remapping(enum zrndv_shm_event event)
{
	struct command piece = one_piece(PAGE, 5 * PAGE);

	fetch(piece, 1);
	ask(piece, REMAP, 0);
	fetch(piece, 2);
	cr_assert_eq(side.stats.nic_event[ZRNDV_SHM][event], 2);
}

#define BACK_END(name, NAME) \
	TestSuite(name, .fini = stop, .timeout = 120); \
	ON_BACK_END(name, NAME, moves_pieces) \
	ON_BACK_END(name, NAME, refuses_bad_descs) \
	ON_BACK_END(name, NAME, follows_remapping)

#define ON_BACK_END(name, NAME, body) \
	Test(name, body) \
	{ \
		start(ZRNDV_SINGLE_##NAME); \
		body(ZRNDV_SHM_EV_##NAME##_MOVE); \
	}

BACK_END(cma, CMA)
BACK_END(knem, KNEM)
BACK_END(xpmem, XPMEM)

Test(cma, bad_page_fails_one_move_only)
{
	struct zrndv_scopy_desc desc;
	struct command piece;

	start(ZRNDV_SINGLE_CMA);
	piece = one_piece(0, 3 * PAGE);
	desc = ask(piece, REG, 0);
	ask(one_piece(2 * PAGE, PAGE), UNMAP, 0);
	cr_assert_eq(move(&piece, 0, 3 * PAGE, &desc, false), -EFAULT);
	fetch(one_piece(0, PAGE), 1);
}

Test(cma, peer_without_a_pid_is_not_tried)
{
	struct zrndv_scopy_attr attr = { .back_ends = 1 << ZRNDV_SINGLE_CMA };

	start(ZRNDV_SINGLE_CMA);
	cr_assert_null(zrndv_scopy_peer_open(side.scopy, &attr, 0));
}

Test(knem, rights_end_with_the_region)
{
	struct zrndv_scopy_desc desc;
	struct command piece;

	start(ZRNDV_SINGLE_KNEM);
	piece = one_piece(0, PAGE);
	ask(piece, FILL, 1);
	desc = ask(piece, REG, 0);
	cr_assert_lt(move(&piece, 0, PAGE, &desc, true), 0);
	ask(piece, CHECK, 1);
	ask(piece, DEREG, desc.cookie);
	cr_assert_lt(move(&piece, 0, PAGE, &desc, false), 0);
}

Test(knem, auto_takes_it_where_cma_cannot_reach)
{
	struct zrndv_scopy_attr attr = { .back_ends = ~UINT64_C(0) }, mine;
	struct zrndv_scopy_desc desc;
	struct zrndv_scopy_peer *peer;
	struct zrndv_scopy *scopy;
	struct zrndv_span span;
	struct command piece;

	start(ZRNDV_SINGLE_KNEM);
	piece = one_piece(0, PAGE);
	span = (struct zrndv_span){ piece.iov, 1, 0, PAGE };
	scopy = zrndv_scopy_open(&(struct zrndv_params){ 0 }, &side.stats, &mine);
	attr.probe_addr = mine.probe_addr;
	for (int reachable = 0; reachable < 2; reachable++) {
		peer = zrndv_scopy_peer_open(scopy, &attr, reachable ? getpid() : 0);
		cr_assert_eq(zrndv_scopy_reg(peer, &span, false, &desc), 0);
		cr_assert_eq(!desc.cookie, reachable);
		zrndv_scopy_dereg(peer, desc.cookie);
		zrndv_scopy_peer_close(peer);
	}
	zrndv_scopy_close(scopy);
}

Test(xpmem, attachments_are_kept_and_the_oldest_goes)
{
	const uint64_t *attached = &side.stats.nic_event[ZRNDV_SHM][ZRNDV_SHM_EV_XPMEM_ATTACH];
	size_t windows = HEAP / WINDOW;

	start(ZRNDV_SINGLE_XPMEM);
	for (size_t i = 0; i < windows; i++) {
		fetch(one_piece(0, PAGE), i);
		fetch(one_piece(i * WINDOW, PAGE), i + 1);
	}
	cr_assert_eq(*attached, windows);
	fetch(one_piece(WINDOW, PAGE), 7);
	cr_assert_eq(*attached, windows + 1);
}
