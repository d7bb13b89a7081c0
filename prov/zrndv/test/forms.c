/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests that a frame with an unknown opcode, flag or extra word fails its connection. */
#include "pair.h"
#include "proto/wire.h"

TestSuite(forms, .fini = pair_close, .init = rig_watchdog);

/* Whether the connection outlives a frame with a payload of `len` bytes. */
static bool takes(enum fake_style style, const void *header, size_t header_len, size_t len)
{
	bool accepted;

	pair_open(style, (struct node_plan){ 0 });
	fake_frame_add(fake_link(far, near), header, header_len, len);
	pair_rest();
	accepted = fake_link(far, near);
	pair_close();
	return accepted;
}

static bool is_accepted(const void *header, size_t len)
{
	return takes(FAKE_MEMORY, header, len, 0);
}

Test(forms, unknown_flags_and_extra_words_are_refused)
{
	/* Each is harmless with every other field zero. */
	static const struct {
		enum zrndv_opcode opcode;
		size_t len;
	} frames[] = {
		{ ZRNDV_FRAME_SEND, sizeof(struct zrndv_wire_send) },
		{ ZRNDV_FRAME_WRITE, ZRNDV_RMA_SIZE(0) },
		{ ZRNDV_FRAME_EAGER, sizeof(struct zrndv_header) },
		{ ZRNDV_FRAME_DATA, sizeof(struct zrndv_wire_data) },
		{ ZRNDV_FRAME_READ_RTS, sizeof(struct zrndv_wire_read_rts) },
		{ ZRNDV_FRAME_CTS, sizeof(struct zrndv_wire_cts) },
		{ ZRNDV_FRAME_FIN, sizeof(struct zrndv_wire_fin) },
		{ ZRNDV_FRAME_ACK, sizeof(struct zrndv_header) },
		{ ZRNDV_FRAME_CANCEL, sizeof(struct zrndv_wire_cancel) },
		{ ZRNDV_FRAME_PUT_DONE, sizeof(struct zrndv_wire_put_done) },
		{ ZRNDV_FRAME_GRANT, sizeof(struct zrndv_wire_grant) },
	};

	for (size_t i = 0; i < ZRNDV_COUNT(frames); i++) {
		union zrndv_wire wire = { .bytes = { (char)frames[i].opcode } };

		cr_assert(is_accepted(&wire, frames[i].len), "opcode %d", frames[i].opcode);
		memset(wire.bytes + frames[i].len, 0xff, sizeof(uint64_t));
		cr_assert(!is_accepted(&wire, frames[i].len + sizeof(uint64_t)), "opcode %d",
			  frames[i].opcode);
		for (unsigned int flag = ZRNDV_WANT_MATCH; flag <= UINT8_MAX; flag *= 2) {
			wire.header.flags = (uint8_t)flag;
			cr_assert_eq(is_accepted(&wire, frames[i].len),
				     frames[i].opcode == ZRNDV_FRAME_WRITE &&
					     flag & (ZRNDV_WANT_GRANT | ZRNDV_RECALLED),
				     "opcode %d, flag %u", frames[i].opcode, flag);
		}
	}
}

Test(forms, a_medium_message_is_whole_and_within_its_limits)
{
	struct zrndv_wire_send send = { .header.opcode = ZRNDV_FRAME_SEND };
	const size_t least = ZRNDV_SHORT_MAX + 1;

	cr_expect(takes(FAKE_MEMORY, &send, sizeof(send), least));
	cr_expect(takes(FAKE_MEMORY, &send, sizeof(send), ZRNDV_MEDIUM_MAX));
	cr_expect_not(takes(FAKE_MEMORY, &send, sizeof(send), ZRNDV_MEDIUM_MAX + 1));
	cr_expect_not(takes(FAKE_STREAM, &send, sizeof(send), least), "in parts");
	for (unsigned int flag = ZRNDV_LONG; flag <= ZRNDV_WANT_MATCH; flag *= 2) {
		send.header.flags = (uint8_t)flag;
		cr_expect_not(takes(FAKE_MEMORY, &send, sizeof(send), least));
	}
}

Test(forms, a_medium_message_needs_eager_credit)
{
	struct zrndv_wire_send send = { .header.opcode = ZRNDV_FRAME_SEND };
	struct fake_link *link;

	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	link = fake_link(far, near);
	zrndv_vc_of(link->link.owner)->credit.next_eager_limit = 0;
	fake_frame_add(link, &send, sizeof(send), ZRNDV_SHORT_MAX + 1);
	pair_rest();
	cr_assert_null(fake_link(far, near));
}

Test(forms, unknown_opcode_is_refused)
{
	cr_assert(!is_accepted(&(struct zrndv_header){ .opcode = ZRNDV_OPCODES }, 8));
}
