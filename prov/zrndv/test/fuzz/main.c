/* SPDX-License-Identifier: BSD-2-Clause */
/* libFuzzer's entry points. It passes over options that begin with two dashes: those are ours. */
#include <fcntl.h>
#include <stdio.h>

#include "fuzz/fuzz.h"

enum { SEEDS = 150, SEED_COMMANDS = 12, FDS_WATCHED = 64 };

static const struct {
	const char *name;
	const struct medium *medium;
} targets[] = { { "frames", &frames_medium },
		{ "handshake", &handshake_medium },
		{ "shm", &shm_medium },
		{ "tcp", &tcp_medium } };

static const struct medium *medium;

void damage(void *bytes, size_t len, struct command command)
{
	enum { FLIP, SET_8, SET_16, SET_32, SET_64, ADD_32, ADD_64, POWER_64 };
	static const size_t sizes[] = { 1, 1, 2, 4, 8, 4, 8, 8 };
	unsigned int how = command.b % ZRNDV_COUNT(sizes);
	size_t size = sizes[how], place = command.a + (size_t)(command.b / 8) * 256;
	uint64_t value = (uint64_t)(int32_t)command.value, word = 0;
	char *at = bytes;

	if (len < size)
		return;
	at += place / size % (len / size) * size;
	memcpy(&word, at, size);
	if (how == FLIP)
		word ^= value;
	else if (how == ADD_32 || how == ADD_64)
		word += (uint64_t)(int16_t)value;
	else if (how == POWER_64)
		word = (UINT64_C(1) << value % 64) - (value >> 6 & 1);
	else
		word = value;
	memcpy(at, &word, size);
	job_trust = TRUST_BROKEN;
}

/* A job of each kind, size and mover, with the medium's commands at random places in it. */
static void write_seed(const char *folder, unsigned int number)
{
	static const uint32_t sizes[] = { 100, NODE_THRESHOLD - 1, 3 * NODE_THRESHOLD };
	uint64_t state = number, dice = rig_random(&state);
	uint8_t mover = number / JOB_KINDS % 5;
	struct setup setup = { .mover = { mover, mover },
			       .options = { dice, dice >> 8 },
			       .medium = { dice >> 16, number % 4 ? 0 : dice >> 24 },
			       .closes_first = number % 2 };
	const struct command job[SEED_COMMANDS] = {
		{ VERB_START, 0, JOB_WRITE, 0, sizes[0] },
		{ VERB_START, dice >> 32 & 1, JOB_SEND, 0, sizes[0] },
		{ VERB_RUN, 0, 5, 0, 0 },
		{ VERB_START, 0, number % JOB_KINDS, dice >> 40 & START_EARLY,
		  sizes[number / 25 % 3] },
		{ VERB_POLL, 1, 0, 0, 0 },
		{ VERB_RECEIVE, 0, 0, 0, 0 },
		{ VERB_POLL, 0, 0, 0, 0 },
		{ VERB_POLL, 1, 0, 0, 0 },
		{ VERB_POLL, 0, 0, 0, 0 },
		{ VERB_SLEEP, 1, 0, 0, 0 },
		{ VERB_START, 1, JOB_READ, 0, sizes[0] },
		{ VERB_RUN, 0, 0, 0, 0 },
	};
	const struct command idle[] = { { VERB_RUN, 0, 3, 0, 0 },
					{ VERB_WAIT, 0, 0, 0, 20 },
					{ VERB_POLL, dice >> 48 & 1, 7, 0, 0 },
					{ VERB_WAIT, 0, 0, 0, 20 },
					{ VERB_RUN, 0, dice >> 49 & 7, 0, 0 } };
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/seed-%u", folder, number);
	file = fopen(path, "we");
	CHECK(file, "cannot write %s: %s", path, strerror(errno));
	fwrite(&setup, sizeof(setup), 1, file);
	for (size_t i = 0; i < SEED_COMMANDS; i++) {
		struct command own;

		dice = rig_random(&state);
		own = (struct command){ VERB_MEDIUM + dice % (VERBS - VERB_MEDIUM), dice >> 8 & 1,
					dice >> 16 & 63, dice >> 24 & 7, dice >> 32 & 15 };
		/* Some reach past the first 64 bytes, where a handshake has its features and
		 * length. */
		if (number % 3 == 0) {
			own.a = dice >> 16;
			own.b = dice >> 24 & 15;
		}
		if (dice >> 61 == 0)
			fwrite(&own, sizeof(own), 1, file);
		fwrite(&job[i], sizeof(job[i]), 1, file);
		/* Half leave time for a socket to be parked, and for the peer to hear of that. */
		if (number % 2 && (i == 2 || i == 3 + number / 2 % 8))
			fwrite(idle, sizeof(idle), 1, file);
		/* Some cancel the newest job, each at another step, which brings CANCEL frames. */
		if (number % 7 == 0 && i == 3 + number / 7 % 6)
			fwrite(&(struct command){ VERB_REVOKE, 0, 0, 1, 0 }, sizeof(own), 1, file);
	}
	CHECK(!fclose(file), "cannot write %s: %s", path, strerror(errno));
}

static const char *option(char **argv, const char *prefix)
{
	for (; *argv; argv++)
		if (!strncmp(*argv, prefix, strlen(prefix)))
			return *argv + strlen(prefix);
	return NULL;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = option(*argv, "--target="), *folder = option(*argv, "--seeds=");

	for (size_t i = 0; name && i < ZRNDV_COUNT(targets); i++)
		if (!strcmp(name, targets[i].name))
			medium = targets[i].medium;
	if (!medium) {
		fputs("Give --target=frames|handshake|shm|tcp. --seeds=FOLDER writes seeds "
		      "there.\n",
		      stderr);
		exit(2);
	}
	for (unsigned int i = 0; folder && i < SEEDS; i++)
		write_seed(folder, i);
	return 0;
}

static int open_fds(void)
{
	int count = 0;

	for (int fd = 0; fd < FDS_WATCHED; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	int before = open_fds();

	script_play(medium, bytes, len);
	CHECK(open_fds() == before, "a descriptor was left open");
	return 0;
}
