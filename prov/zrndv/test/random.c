/* SPDX-License-Identifier: BSD-2-Clause */
/* Random scripts over the fake NIC: many jobs at once, in both directions, with faults. */
#include "pair.h"

enum { SCRIPTS = 240, COMMANDS = 100 };

TestSuite(random, .init = rig_watchdog);

static const struct medium fake = { .plan = script_plan_fake, .join = script_join_fake };

static void play(uint64_t first_seed, enum fault faults)
{
	for (uint64_t seed = first_seed; seed < first_seed + SCRIPTS; seed++) {
		uint64_t words[1 + COMMANDS], state = seed;

		rig_case("seed %zu", (size_t)seed);
		words[0] = rig_random(&state);
		for (size_t i = 1; i <= COMMANDS; i++) {
			struct command command;

			words[i] = rig_random(&state);
			memcpy(&command, &words[i], sizeof(command));
			command.verb = command.verb < 64 ? VERB_START : command.verb % VERB_MEDIUM;
			if (command.verb == VERB_FAULT)
				command.a %= faults;
			else if (command.verb != VERB_START)
				command.a %= 4;
			memcpy(&words[i], &command, sizeof(command));
		}
		script_play(&fake, words, sizeof(words));
	}
}

Test(random, all_succeeds_despite_passing_faults)
{
	play(0, FAULT_BREAK);
}

Test(random, all_ends_despite_faults)
{
	play(SCRIPTS, FAULT_KINDS);
}

/* With no frame on its way, nothing would ever wake the two. */
Test(random, never_do_both_sleep_with_work_left)
{
	for (uint64_t seed = 0; seed < SCRIPTS; seed++) {
		uint64_t state = seed;

		rig_case("seed %zu", (size_t)seed);
		pair_open(seed % FAKE_STYLES,
			  (struct node_plan){ .mover = seed % 5, .sleeps = true });
		fault_plan(seed / 15 % FAULT_BREAK, seed / 60 * 2, 3);
		for (int i = 0; i < 6; i++) {
			uint64_t dice = rig_random(&state);
			struct job_plan plan = { .kind = dice % JOB_KINDS,
						 .len = (dice >> 32) % (dice & 256 ? LONG : SHORT),
						 .flags =
							 dice & (FI_FENCE | FI_DELIVERY_COMPLETE) };

			job_receive(dice & 512 ? pair_start(near, far, plan) :
						 pair_start(far, near, plan));
		}
		while (!jobs_ended(near) || !jobs_ended(far)) {
			cr_assert(!(node_may_sleep(near) && node_may_sleep(far) &&
				    fake_is_quiet(near)),
				  "seed %zu", (size_t)seed);
			pair_run(1);
		}
		pair_close();
	}
}
