/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multi-process tests: how one is declared, what its ranks share, and how it fails.
 *
 * The runner forks a process for each rank of a test, and each runs the same body:
 *
 *	FT_TEST(msg, hello, .on = FT_ANY)
 *	{
 *		struct ft_node *node = ft_start(NULL);
 *		struct ft_op send = { 0 }, recv = { 0 };
 *
 *		if (ft_is(0))
 *			FT_POST(fi_send(node->ep, NULL, 0, NULL, node->peer[1], &send));
 *		if (ft_is(1))
 *			FT_POST(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &recv));
 *		ft_done(ft_is(0) ? &send : &recv);
 *		ft_expect_path(node, "eager");
 *	}
 *
 * A call marked "collective" must be made by every rank.
 *
 * On the self transport one process plays every rank, so a body that runs there
 * never waits for something that it does further down.
 */
#ifndef FT_HARNESS_H
#define FT_HARNESS_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#define FT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FT_KIB ((size_t)1 << 10)
#define FT_MIB ((size_t)1 << 20)
#define FT_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

enum { FT_RANKS_MAX = 64, FT_SHARE_MAX = 256, FT_SHARED_SIZE = 1 << 20 };

enum ft_transport {
	FT_SELF = 1,
	FT_SHM = 2,
	FT_TCP = 4,
	FT_RC = 8,
	FT_UD = 16,
	FT_REMOTE = FT_SHM | FT_TCP | FT_RC | FT_UD,
	FT_ANY = FT_SELF | FT_REMOTE,
};

struct ft_test {
	const char *name;
	void (*body)(void);
	int ranks;	 /* 0 means 2 */
	unsigned int on; /* the transports that it applies to; 0 means FT_REMOTE */
	int seconds;	 /* the watchdog; 0 means 60 */
	bool by_name;	 /* costly: no glob selects it */
	struct ft_test *next;
};

void ft_register(struct ft_test *test);

/* Declares the test "group.id". Further arguments set fields of struct ft_test. */
#define FT_TEST(group, id, ...) \
	static void group##_##id(void); \
	__attribute__((constructor)) static void group##_##id##_register(void) \
	{ \
		static struct ft_test test = { .name = #group "." #id, \
					       .body = group##_##id, \
					       __VA_ARGS__ }; \
		ft_register(&test); \
	} \
	static void group##_##id(void)

/* The command line. The runner has put the settings into FI_ZRNDV_* variables. */
struct ft_options {
	enum ft_transport transport;
	const char *transport_name;
	int type;	  /* the enum fi_ep_type of ft_hints */
	const char *also; /* another transport that is allowed, or NULL */
	const char *mover;
	const char *single_copy;
	const char *threshold; /* NULL: the transport's own */
	const char *ifaces;    /* comma-separated, dealt to the ranks in turn */
	uint64_t seed;
	bool slow;
	bool sleep; /* nodes that say nothing of waiting are FT_IN_POLL */
	bool verbose;
};

extern struct ft_options ft_opt;
extern int ft_rank;  /* this process */
extern int ft_ranks; /* processes: 1 on the self transport */

/* Whether this process plays `rank`. */
static inline bool ft_is(int rank)
{
	return ft_rank == rank || ft_opt.transport == FT_SELF;
}

/* Picks a count or a size: `slow` under --slow, as for sanitizers and emulated guests. */
static inline size_t ft_scale(size_t normal, size_t slow)
{
	return ft_opt.slow ? slow : normal;
}

/* ---- Checks. A failure or a skip in any rank ends them all. ---- */

void ft_here(const char *file, int line);
_Noreturn void ft_fail(const char *format, ...) FT_PRINTF(1);
_Noreturn void ft_skip(const char *format, ...) FT_PRINTF(1);
/* Names the case at hand, such as a size, for the report of a failure or a hang. */
void ft_case(const char *format, ...) FT_PRINTF(1);
void ft_check_equal(uint64_t got, uint64_t want, const char *what);
void ft_check_return(ssize_t got, ssize_t want, const char *what);

/* Notes the line for such a report, and evaluates `expr`. */
#define FT_AT(expr) (ft_here(__FILE__, __LINE__), (expr))
#define FT_CHECK(cond, ...) FT_AT((cond) ? (void)0 : ft_fail(__VA_ARGS__))
#define FT_TRUE(cond) FT_CHECK(cond, "not true: %s", #cond)
#define FT_EQ(got, want) FT_AT(ft_check_equal((uint64_t)(got), (uint64_t)(want), #got))
/* For calls that return a count or a negative error code. */
#define FT_RET(call, want) FT_AT(ft_check_return(call, want, #call))
#define FT_OK(call) FT_RET(call, 0)
/* For calls that set errno. */
#define FT_SYS(call) FT_CHECK((call) >= 0, "%s: %s", #call, strerror(errno))

/* How often `text` occurs in what the ranks have written to stdout and stderr. */
size_t ft_output_count(const char *text);

/* ---- Between ranks, not through libfabric. Ranks that have ended are not waited for. ---- */

/* Waits for the other ranks, driving this thread's nodes but reading no completion. */
#define ft_barrier() FT_AT(ft_barrier_wait(true))
/* The same with no libfabric call, like a rank that computes. */
#define ft_barrier_idle() FT_AT(ft_barrier_wait(false))
void ft_barrier_wait(bool drive);
/* Collective: all[rank] becomes each rank's `len` bytes, at most FT_SHARE_MAX. */
void ft_allgather(const void *mine, size_t len, void *all);
/* FT_SHARED_SIZE bytes that all ranks see, zero when the test starts. */
void *ft_shared(void);

pid_t ft_pid(int rank);
/* Sends SIGKILL to a rank, this one too, and waits for its end. That is no failure. */
void ft_kill(int rank);
/* Whether a rank's process has ended. */
bool ft_gone(int rank);
/* Waits for that with no libfabric call. */
void ft_await_gone(int rank);

/* ---- Time ---- */

double ft_now(void); /* seconds on the monotonic clock */
void ft_sleep(double seconds);
/* For each turn of a loop that waits: lets other processes run. */
void ft_relax(void);

/* ---- Addresses ---- */

/* The numeric IPv4 address of a rank's interface, good until the next call. */
const char *ft_host(int rank);
/*
 * Collective: gives all ranks the same TCP port, as a service string. The port is reserved until
 * the test ends, so that no other process takes it, but nothing listens there until an endpoint
 * does.
 */
const char *ft_service(void);

#endif
