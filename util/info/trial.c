/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A trial: two child processes exchange checked data over one transport, and the statistics show
 * whether that transport carried it.
 */
#include "info/trial.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/node.h"
#include "common/pattern.h"
#include "common/quit.h"
#include "info/capture.h"
#include "info/finding.h"

enum { LIMIT_SECONDS = 20, LARGE = 256 << 10, TAG_DATA = 1, TAG_MORE, EVENTS_MAX = 64 };

/* A connection moves from TCP to verbs some time after its first messages. */
#define PATIENCE (5 * ZRNDV_SEC)

struct trial {
	enum zrndv_transport transport;
	enum zrndv_single_copy back_end;
	struct node node;
};

static bool is_verbs(enum zrndv_transport transport)
{
	return transport == ZRNDV_RC || transport == ZRNDV_UD;
}

static void choose_path(const struct trial *trial)
{
	bool single = trial->back_end != ZRNDV_SINGLE_NONE;
	char transports[16];

	snprintf(transports, sizeof(transports), "%s%s", zrndv_transport_names[trial->transport],
		 is_verbs(trial->transport) ? ",tcp" : "");
	if (setenv("FI_ZRNDV_TRANSPORTS", transports, 1) ||
	    setenv("FI_ZRNDV_SINGLE_COPY", zrndv_single_copy_names[trial->back_end], 1) ||
	    setenv("FI_ZRNDV_RNDV", single ? "get" : "auto", 1) ||
	    setenv("FI_ZRNDV_RNDV_THRESHOLD", "64k", 1) || setenv("FI_ZRNDV_STATS", "0", 1) ||
	    setenv("FI_ZRNDV_CONNECT_TIMEOUT", "5s", 1))
		quit(OUTCOME_FAILED, "out of memory");
}

static bool took_transport(struct trial *trial)
{
	return node_bytes_over(&trial->node, zrndv_transport_names[trial->transport]) >= LARGE;
}

/* A back end's events are named after it, as in knem_move and knem_dma_move. */
static bool took_back_end(struct trial *trial)
{
	const char *name = zrndv_single_copy_names[trial->back_end];
	struct fi_zrndv_event events[EVENTS_MAX];
	size_t count = node_stats(&trial->node)->events(trial->node.ep, events, EVENTS_MAX);

	for (size_t i = 0; i < count && i < EVENTS_MAX; i++)
		if (!strncmp(events[i].name, name, strlen(name)) && strstr(events[i].name, "_move"))
			return true;
	return trial->back_end == ZRNDV_SINGLE_NONE;
}

/* Each side sends a large message and a flag that asks for another round. True if either set it. */
static bool exchange(struct node *node, uint64_t seed, bool more)
{
	node->note[0] = more;
	pattern_fill(node->data, LARGE, seed);
	node_receive(node, node->data + LARGE, LARGE, TAG_DATA);
	node_receive(node, node->note + 1, sizeof(*node->note), TAG_MORE);
	node_send(node, node->data, LARGE, TAG_DATA);
	node_send(node, node->note, sizeof(*node->note), TAG_MORE);
	node_wait(node);
	if (pattern_check(node->data + LARGE, LARGE, seed) < LARGE)
		quit(OUTCOME_FAILED, "wrong data arrived");
	return more || node->note[1];
}

/* Drives the node until the other process has answered. */
static void swap(struct node *node, const void *mine, void *theirs, size_t len)
{
	ssize_t got;

	send(node->options.control, mine, len, MSG_NOSIGNAL);
	while ((got = recv(node->options.control, theirs, len, MSG_DONTWAIT)) < 0 &&
	       errno == EAGAIN)
		node_poll(node);
	if (got <= 0)
		quit(OUTCOME_PEER_LEFT, NULL);
}

static _Noreturn void take_part(struct trial *trial, int control)
{
	struct node_options options = { "zrndv", trial->transport > ZRNDV_SHM, true, control,
					false };
	struct node *node = &trial->node;
	uint64_t deadline = zrndv_now() + PATIENCE, seed = 0;
	const char *lack;
	bool took;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(LIMIT_SECONDS);
	snprintf(quit_subject, QUIT_SUBJECT_MAX, "the trial failed");
	choose_path(trial);
	lack = node_open(node, &options, 0, 2 * LARGE);
	if (lack)
		quit(OUTCOME_FAILED, "zrndv lacks %s", lack);
	swap(node, &node->address, &node->peer_address, sizeof(node->address));
	node->peer = node_insert(node, trial->transport == ZRNDV_SELF ? &node->address :
									&node->peer_address);
	/* The first exchange may start before the two have allowed each other single copy. */
	while (exchange(node, seed,
			!seed || (is_verbs(trial->transport) && !took_transport(trial) &&
				  zrndv_now() < deadline)))
		seed++;
	took = took_transport(trial) && took_back_end(trial);
	swap(node, "", &(char){ 0 }, 1);
	node_close(node);
	_exit(took ? OUTCOME_DONE : OUTCOME_UNSUPPORTED);
}

/* The two are siblings, as the ranks of a job are. */
const char *trial_run(enum zrndv_transport transport, enum zrndv_single_copy back_end)
{
	struct trial trial = { .transport = transport, .back_end = back_end };
	int ends[2], status, fatal_signal = 0;
	bool done = true;
	const char *said;
	pid_t pids[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return strerror(errno);
	capture_begin();
	for (int i = 0; i < 2; i++) {
		pids[i] = fork();
		if (pids[i] < 0)
			warn("cannot start a process");
		if (!pids[i]) {
			close(ends[!i]);
			take_part(&trial, ends[i]);
		}
	}
	close(ends[0]);
	close(ends[1]);
	for (int i = 0; i < 2; i++) {
		if (pids[i] < 0 || waitpid(pids[i], &status, 0) < 0)
			status = W_EXITCODE(OUTCOME_FAILED, 0);
		done &= !status;
		if (WIFSIGNALED(status))
			fatal_signal = WTERMSIG(status);
	}
	said = capture_end();
	if (fatal_signal)
		return fatal_signal == SIGALRM ? "the trial did not finish" :
						 strsignal(fatal_signal);
	return done ? NULL : said;
}
