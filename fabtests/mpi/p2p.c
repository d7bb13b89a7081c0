/* SPDX-License-Identifier: BSD-2-Clause */
/* Point-to-point messages between pairs of ranks. Both of a pair send and receive. */
#include <pthread.h>

#include "test.h"

#define WORLD MPI_COMM_WORLD

/* Around a cache line, the inject size and the likely rendezvous thresholds. */
static const int sizes[] = { 0,	   1,	  8,	 63,	65,	4095,	 4096,
			     4097, 16384, 65535, 65537, 300007, MIB + 1, 8 * MIB + 3 };

typedef int send_call(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

enum arrival { EXPECTED, UNEXPECTED };

static void exchange(int peer, int size, int tag, send_call *send, enum arrival arrival)
{
	uint8_t *out = pattern(size, rank + tag), *in = blank(size + 1);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	if (arrival == EXPECTED) {
		MPI_Irecv(in, size + 1, MPI_BYTE, peer, tag, WORLD, &requests[0]);
		MPI_Sendrecv(NULL, 0, MPI_BYTE, peer, tag + 1, NULL, 0, MPI_BYTE, peer, tag + 1,
			     WORLD, MPI_STATUS_IGNORE);
	}
	send(out, size, MPI_BYTE, peer, tag, WORLD, &requests[1]);
	if (arrival == UNEXPECTED) {
		MPI_Probe(peer, tag, WORLD, &statuses[0]);
		CHECK(describes(&statuses[0], peer, tag, size));
		MPI_Irecv(in, size + 1, MPI_BYTE, peer, tag, WORLD, &requests[0]);
	}
	MPI_Waitall(2, requests, statuses);
	CHECK(describes(&statuses[0], peer, tag, size));
	CHECK(matches(in, size, peer + tag) && in[size] == 0);
	free(out);
	free(in);
}

static void every_size(int peer)
{
	for (int i = 0; i < COUNT(sizes); i++) {
		exchange(peer, sizes[i], 10, MPI_Isend, EXPECTED);
		exchange(peer, sizes[i], 20, MPI_Isend, UNEXPECTED);
		exchange(peer, sizes[i], 30, MPI_Issend, EXPECTED);
		exchange(peer, sizes[i], 40, MPI_Issend, UNEXPECTED);
	}
}

/* Wildcard receives take small and large messages in the order of sending. */
static void order(int peer)
{
	enum { MESSAGES = 60, LARGE = 200 * KIB };
	uint8_t *in = blank(LARGE), *out[MESSAGES];
	MPI_Request sends[MESSAGES];
	MPI_Status statuses[MESSAGES];

	for (int i = 0; i < MESSAGES; i++) {
		out[i] = pattern(LARGE, i);
		MPI_Isend(out[i], i % 3 ? i : LARGE, MPI_BYTE, peer, i, WORLD, &sends[i]);
	}
	for (int i = 0; i < MESSAGES; i++) {
		MPI_Recv(in, LARGE, MPI_BYTE, i % 2 ? peer : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
			 &statuses[i]);
		CHECK(describes(&statuses[i], peer, i, i % 3 ? i : LARGE));
		CHECK(matches(in, i % 3 ? i : LARGE, i));
	}
	MPI_Waitall(MESSAGES, sends, statuses);
	for (int i = 0; i < MESSAGES; i++)
		free(out[i]);
	free(in);
}

/* MPICH hands a datatype of few pieces to the provider as a vector, and packs the others. */
static void strided(int peer, int pieces, int piece)
{
	int span = 2 * pieces * piece;
	uint8_t *out = pattern(span, rank), *in = blank(span), *theirs = pattern(span, peer);
	MPI_Datatype type;

	MPI_Type_vector(pieces, piece, 2 * piece, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	MPI_Sendrecv(out, 1, type, peer, 0, in, 1, type, peer, 0, WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < span; i++)
		CHECK(in[i] == (i / piece % 2 ? 0 : theirs[i]));
	MPI_Type_free(&type);
	free(theirs);
	free(out);
	free(in);
}

/* A message that a matched probe has claimed is hidden from other probes. */
static void matched_probe(int peer, int size)
{
	uint8_t *out = pattern(size, rank), *in = blank(size);
	MPI_Message message;
	MPI_Request send;
	MPI_Status status;
	int found, tag = size % MAX_TAG;

	MPI_Isend(out, size, MPI_BYTE, peer, tag, WORLD, &send);
	MPI_Mprobe(MPI_ANY_SOURCE, tag, WORLD, &message, &status);
	CHECK(describes(&status, peer, tag, size));
	MPI_Iprobe(MPI_ANY_SOURCE, tag, WORLD, &found, MPI_STATUS_IGNORE);
	CHECK(!found);
	MPI_Mrecv(in, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
	CHECK(matches(in, size, peer));
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	free(out);
	free(in);
}

/* A cancelled receive leaves the message for the next one. */
static void cancel(int peer)
{
	MPI_Request request;
	MPI_Status status;
	int unused = -1, cancelled;

	MPI_Irecv(&unused, 1, MPI_INT, peer, 50, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	CHECK(cancelled);
	MPI_Barrier(WORLD);
	exchange(peer, sizeof(unused), 50, MPI_Isend, UNEXPECTED);
	CHECK(unused == -1);
}

/* A short receive fails without writing past its end, and the send succeeds. */
static void truncation(int peer, int size, enum arrival arrival)
{
	uint8_t *out = pattern(size, rank), *in = blank(size);
	MPI_Request send, receive;
	int error;

	if (arrival == EXPECTED)
		MPI_Irecv(in, size / 2, MPI_BYTE, peer, 60, WORLD, &receive);
	MPI_Barrier(WORLD);
	MPI_Isend(out, size, MPI_BYTE, peer, 60, WORLD, &send);
	if (arrival == UNEXPECTED) {
		MPI_Probe(peer, 60, WORLD, MPI_STATUS_IGNORE);
		MPI_Irecv(in, size / 2, MPI_BYTE, peer, 60, WORLD, &receive);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Error_class(MPI_Wait(&receive, MPI_STATUS_IGNORE), &error);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	CHECK(error == MPI_ERR_TRUNCATE);
	CHECK(matches(in, size / 2, peer));
	for (int i = size / 2; i < size; i++)
		CHECK(in[i] == 0);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	free(out);
	free(in);
}

void test_p2p(void)
{
	int peer = rank ^ 1;

	every_size(peer);
	every_size(rank);
	MPI_Barrier(WORLD);
	order(peer);
	MPI_Barrier(WORLD);
	strided(peer, 4, 16);
	strided(peer, 4, 256 * KIB);
	strided(peer, 5000, 100);
	matched_probe(peer, 8);
	matched_probe(peer, MIB);
	cancel(peer);
	for (int size = 16; size <= 4 * MIB; size *= 8) {
		truncation(peer, size, EXPECTED);
		truncation(peer, size, UNEXPECTED);
	}
}

static void *thread_main(void *tag)
{
	for (int i = 0; i < 24; i++)
		exchange(rank ^ 1, i % 4 ? 8 * i : MIB, *(int *)tag, MPI_Isend, i % 3 == 0);
	return NULL;
}

void test_threads(void)
{
	int tags[] = { 100, 200, 300 };
	pthread_t threads[COUNT(tags)];

	for (int i = 0; i < COUNT(tags); i++)
		CHECK(pthread_create(&threads[i], NULL, thread_main, &tags[i]) == 0);
	for (int i = 0; i < COUNT(tags); i++)
		pthread_join(threads[i], NULL);
}

static void *use_own_communicator(void *arg)
{
	MPI_Comm comm = *(MPI_Comm *)arg;

	for (int i = 0; i < 24; i++) {
		int size = i % 4 ? 8 * i : MIB;
		void *out = pattern(size, i + rank), *in = blank(size);
		MPI_Status status;

		MPI_Sendrecv(out, size, MPI_BYTE, rank ^ 1, i, in, size, MPI_BYTE, rank ^ 1, i,
			     comm, &status);
		CHECK(describes(&status, rank ^ 1, i, size) && matches(in, size, i + (rank ^ 1)));
		free(out);
		free(in);
	}
	return NULL;
}

/* MPICH gives each communicator one of its VCIs. */
void test_communicators(void)
{
	MPI_Comm comms[3];
	pthread_t threads[COUNT(comms)];

	for (int i = 0; i < COUNT(comms); i++)
		MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
	for (int i = 0; i < COUNT(comms); i++)
		CHECK(pthread_create(&threads[i], NULL, use_own_communicator, &comms[i]) == 0);
	for (int i = 0; i < COUNT(comms); i++)
		pthread_join(threads[i], NULL);
	for (int i = 0; i < COUNT(comms); i++)
		MPI_Comm_free(&comms[i]);
}
