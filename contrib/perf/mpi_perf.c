/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: mpi_perf TEST:N...
 * zrndv_perf's xchg, halo, lat, pp, use, rate and bw for two MPI ranks on one host, as one of its
 * --command contenders. Other tests get no answer.
 */
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/pattern.h"
#include "perf/distance.h"

enum { HALO_MESSAGES = 4, WINDOW = 64, WINDOW_BYTES = 64 << 20 };
#define SAMPLE_SECONDS 0.04
#define WORLD MPI_COMM_WORLD

struct stream {
	char *data;
	int size, window;
	bool ping_pong, touch, erase;
	double before, after; /* the distance between the cores */
};

/* The batches' lengths, in samples. Each is sized from the one before; all but the last warm up. */
static const double shares[] = { 0, 0.1, 0.2, 1 };

static int me;
static struct distance *probe;

/* MPICH 5 yields on every poll, which costs more than a message and would hide the transports. */
int sched_yield(void)
{
	return 0;
}

static _Noreturn void fail(const char *why)
{
	fprintf(stderr, "mpi_perf: %s\n", why);
	MPI_Abort(WORLD, 1);
	exit(1);
}

/* Not an MPI window: with all traffic sent through libfabric, MPICH sees no shared memory. */
static void share_probe(void)
{
	char path[] = "/dev/shm/zrndv_perf.XXXXXX";
	int fd = me ? -1 : mkstemp(path);

	MPI_Bcast(path, sizeof(path), MPI_CHAR, 0, WORLD);
	if (me) {
		fd = open(path, O_RDWR);
		unlink(path);
	}
	if (ftruncate(fd, sizeof(*probe)))
		fail("the ranks cannot share a file in /dev/shm");
	probe = mmap(NULL, sizeof(*probe), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (probe == MAP_FAILED)
		fail("cannot map memory");
	close(fd);
}

static void ping_pong(const struct stream *stream)
{
	for (int leg = 0; leg < 2; leg++) {
		if (leg != me) {
			if (stream->erase)
				memset(stream->data, 0, stream->size);
			MPI_Recv(stream->data, stream->size, MPI_BYTE, !me, 1, WORLD,
				 MPI_STATUS_IGNORE);
			continue;
		}
		for (long at = 0; stream->touch && at < stream->size; at += ZRNDV_LINE)
			stream->data[at] ^= 1;
		MPI_Send(stream->data, stream->size, MPI_BYTE, !me, 1, WORLD);
	}
}

static void send_window(const struct stream *stream)
{
	MPI_Request requests[WINDOW];
	MPI_Status statuses[WINDOW];
	char signal = 0;

	for (int i = 0; i < stream->window; i++) {
		char *data = stream->data + (size_t)i * stream->size;

		if (me)
			MPI_Irecv(data, stream->size, MPI_BYTE, 0, 1, WORLD, &requests[i]);
		else
			MPI_Isend(data, stream->size, MPI_BYTE, 1, 1, WORLD, &requests[i]);
	}
	MPI_Waitall(stream->window, requests, statuses);
	if (me)
		MPI_Send(&signal, 1, MPI_BYTE, 0, 2, WORLD);
	else
		MPI_Recv(&signal, 1, MPI_BYTE, 1, 2, WORLD, MPI_STATUS_IGNORE);
}

/* Moves new data `count` times and checks it. Seconds a message. */
static double run_batch(struct stream *stream, long count, uint64_t seed)
{
	size_t len = (size_t)stream->size * stream->window;
	double start, took;

	if (me)
		memset(stream->data, 0, len);
	else
		pattern_fill(stream->data, len, seed);
	MPI_Barrier(WORLD);
	stream->before = distance_measure(probe, me);
	start = MPI_Wtime();
	for (long i = 0; i < count; i++)
		(stream->ping_pong ? ping_pong : send_window)(stream);
	took = MPI_Wtime() - start;
	MPI_Barrier(WORLD);
	stream->after = distance_measure(probe, me);
	/* With `touch`, each side has flipped the same bits once a round. */
	if (pattern_check(stream->data, len, seed) < len)
		fail("wrong data");
	return took / (double)count / (stream->ping_pong ? 2 : stream->window);
}

static double measure(struct stream *stream)
{
	struct stream last = *stream;
	double each = 1;

	for (size_t i = 0; i < ZRNDV_COUNT(shares); i++) {
		double exchange = each * (stream->ping_pong ? 2 : stream->window);
		long count = (long)(shares[i] * SAMPLE_SECONDS / exchange) + 2;

		MPI_Bcast(&count, 1, MPI_LONG, 0, WORLD);
		each = run_batch(stream, count, i + 1);
	}
	last.erase = true;
	run_batch(&last, 1, 0);
	return each;
}

/* Each rank writes `messages` of `size` bytes, swaps them with the other, and reads what came. */
static void swap(char *data, int size, int messages)
{
	static uint64_t steps;
	MPI_Request requests[2 * HALO_MESSAGES];
	MPI_Status statuses[2 * HALO_MESSAGES];
	size_t len = (size_t)size * messages;
	uint64_t stamp = 2 * ++steps;

	pattern_stamp(data, len, stamp + me);
	for (int i = 0; i < messages; i++)
		MPI_Irecv(data + len + (size_t)i * size, size, MPI_BYTE, !me, i, WORLD,
			  &requests[i]);
	for (int i = 0; i < messages; i++)
		MPI_Isend(data + (size_t)i * size, size, MPI_BYTE, !me, i, WORLD,
			  &requests[messages + i]);
	MPI_Waitall(2 * messages, requests, statuses);
	if (!pattern_has_stamp(data + len, len, stamp + !me))
		fail("wrong data");
}

static void run_exchange(const char *word, int messages)
{
	unsigned long long size = strtoull(strchr(word, ':') + 1, NULL, 10);
	double each = 1, before = 0, after;
	char *data;

	if (size > INT_MAX)
		return;
	if (posix_memalign((void **)&data, 4096, 2 * size * messages))
		fail("out of memory");
	for (size_t i = 0; i < ZRNDV_COUNT(shares); i++) {
		long count = (long)(shares[i] * SAMPLE_SECONDS / each) + 2;
		double start;

		MPI_Bcast(&count, 1, MPI_LONG, 0, WORLD);
		MPI_Barrier(WORLD);
		before = distance_measure(probe, me);
		start = MPI_Wtime();
		for (long step = 0; step < count; step++)
			swap(data, (int)size, messages);
		each = (MPI_Wtime() - start) / (double)count;
	}
	MPI_Barrier(WORLD);
	after = distance_measure(probe, me);
	if (!me)
		printf("%s %g %g %g\n", word, each * 1e6, before, after);
	free(data);
}

static bool is_test(const char *word, const char *prefix)
{
	return !strncmp(word, prefix, strlen(prefix));
}

static void run_case(const char *word)
{
	bool lat = is_test(word, "lat:"), use = is_test(word, "use:"),
	     rate = is_test(word, "rate:");
	struct stream stream = { .ping_pong = lat || use || is_test(word, "pp:"), .touch = use };
	unsigned long long size;
	double each;

	if (is_test(word, "xchg:") || is_test(word, "halo:"))
		run_exchange(word, is_test(word, "halo:") ? HALO_MESSAGES : 1);
	if (!stream.ping_pong && !rate && !is_test(word, "bw:"))
		return;
	size = strtoull(strchr(word, ':') + 1, NULL, 10);
	if (size > INT_MAX)
		return;
	stream.size = (int)size;
	stream.window = stream.ping_pong ?
				1 :
				zrndv_max(1, zrndv_min(WINDOW, WINDOW_BYTES / zrndv_max(1, size)));
	if (posix_memalign((void **)&stream.data, 4096, size * stream.window + 1))
		fail("out of memory");
	each = measure(&stream);
	if (!me)
		printf("%s %g %g %g\n", word,
		       lat ? each * 1e9 : (rate ? 1 : stream.size) / each / 1e6, stream.before,
		       stream.after);
	free(stream.data);
}

int main(int argc, char **argv)
{
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &me);
	MPI_Comm_size(WORLD, &ranks);
	if (ranks != 2)
		fail("it takes two ranks");
	share_probe();
	for (int i = 1; i < argc; i++)
		run_case(argv[i]);
	return MPI_Finalize();
}
