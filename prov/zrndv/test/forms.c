/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests that a frame with an unknown opcode, flag or extra word fails its connection. */
#include "pair.h"
#include "proto/wire.h"

TestSuite(forms, .fini = pair_close, .init = rig_watchdog);

static bool is_accepted(const void *header, size_t len)
{
	bool accepted;

	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	fake_frame_add(fake_link(far, near), header, len, 0);
	pair_rest();
	accepted = fake_link(far, near);
	pair_close();
	return accepted;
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

Test(forms, unknown_opcode_is_refused)
{
	cr_assert(!is_accepted(&(struct zrndv_header){ .opcode = ZRNDV_OPCODES }, 8));
}
