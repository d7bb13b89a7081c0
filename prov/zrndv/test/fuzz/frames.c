/* SPDX-License-Identifier: BSD-2-Clause */
/* The frame parser and the protocols behind it: frames are damaged on the fake NIC. */
#include "fuzz/fuzz.h"
#include "proto/wire.h"
#include "rig/fake.h"

enum { DAMAGE_OLDEST, DAMAGE_NEWEST, RESIZE, DROP, REPEAT, FORGE, PUT_LAST };

static size_t header_len_of(uint32_t number)
{
	return 8 + number % (ZRNDV_HEADER_MAX / 8) * 8;
}

static void forge(struct fake_link *link, struct command command)
{
	union zrndv_wire wire = { .bytes = { 0 } };

	wire.header = (struct zrndv_header){ command.a, command.b, (uint16_t)command.value, 0 };
	fake_frame_add(link, &wire, header_len_of(command.value >> 16), command.value >> 24);
}

static void resize(struct fake_frame *frame, struct command command)
{
	if (command.b % 2) {
		frame->header_len = header_len_of(command.a);
		return;
	}
	free(frame->payload);
	frame->len = command.value % (4 * FAKE_SEGMENT);
	frame->payload = rig_alloc(frame->len);
}

/* Each acts on the frames that `node` has yet to hear. */
static void tamper(struct testbed *testbed, struct command command)
{
	struct fake_link *link =
		fake_link(testbed->node[command.node], testbed->node[!command.node]);
	struct fake_frame *oldest, *newest;

	if (!link)
		return;
	job_trust = TRUST_BROKEN;
	oldest = TAILQ_FIRST(&link->inbox);
	oldest = link->begun ? TAILQ_NEXT(oldest, entry) : oldest;
	newest = TAILQ_LAST(&link->inbox, fake_frames);
	if (command.verb == FORGE)
		forge(link, command);
	if (!oldest)
		return;
	switch (command.verb) {
	case DAMAGE_OLDEST:
		damage(oldest->header, oldest->header_len, command);
		break;
	case DAMAGE_NEWEST:
		damage(newest->header, newest->header_len, command);
		break;
	case RESIZE:
		resize(command.b & 2 ? newest : oldest, command);
		break;
	case DROP:
		fake_frame_drop(link, oldest);
		break;
	case REPEAT:
		fake_frame_add(command.b % 2 && link->other ? link->other : link, oldest->header,
			       oldest->header_len, oldest->len);
		break;
	case PUT_LAST:
		TAILQ_REMOVE(&link->inbox, oldest, entry);
		TAILQ_INSERT_TAIL(&link->inbox, oldest, entry);
		break;
	default:
		break;
	}
}

const struct medium frames_medium = {
	.plan = script_plan_fake,
	.join = script_join_fake,
	.command = tamper,
};
