/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Behaviour that MPI libraries and libfabric's fabtests depend on, though no man page demands it.
 * Each test names the program that needs it.
 */
#include <string.h>

#include "harness/hook.h"
#include "harness/xfer.h"

/*
 * The sends fit in a ring that nobody empties. The provider reads the clock only once in many empty
 * polls to decide whether to yield, and the polls are enough for ten such decisions.
 */
enum { SENDS = 160, POLLS_PER_SEND = 4 };

static size_t yields;

static int counted_yield(void)
{
	yields++;
	return 0;
}

static void poll_in_vain(struct ft_node *node)
{
	struct fi_cq_tagged_entry entry;

	FT_RET(fi_cq_read(node->cq, &entry, 1), -FI_EAGAIN);
}

/* Sends from `node`, and polls `polled` in between. Returns how often that gave the core away. */
static size_t yields_while_sending(struct ft_node *node, struct ft_node *polled)
{
	FT_TRUE(ft_hook("sched_yield", counted_yield));
	while (!yields)
		poll_in_vain(polled);
	yields = 0;
	for (size_t i = 0; i < SENDS; i++) {
		double until = ft_now() + 20e-6;

		FT_OK(fi_inject(node->ep, NULL, 0, node->peer[1]));
		for (size_t j = 0; j < POLLS_PER_SEND; j++) {
			poll_in_vain(node);
			if (polled != node)
				poll_in_vain(polled);
		}
		while (ft_now() < until)
			continue;
	}
	return yields;
}

static void keeps_the_core(struct ft_node *node, struct ft_node *polled)
{
	size_t count = 0;

	USABLE(node);
	ft_barrier();
	if (ft_is(0))
		count = yields_while_sending(node, polled);
	ft_barrier_idle();
	/* The endpoints decide at different polls, so the idle one may miss some activity. */
	FT_CHECK(count <= (polled == node ? 0 : 4), "it yielded %zu times", count);
	FT_UNTIL(ft_path_ops(node, ft_opt.transport_name, "eager") >= SENDS);
}

/*
 * From MPICH's transpose1 under Open MPI 4.1, which polls after each of a million puts. On a busy
 * machine every yield costs a time slice.
 */
FT_TEST(conformance, sender_keeps_the_core, .on = FT_SHM | FT_TCP)
{
	struct ft_node *node = ft_start(NULL);

	keeps_the_core(node, node);
}

/* Open MPI has a domain for messages and one for RMA, and polls both. */
FT_TEST(conformance, idle_domain_keeps_the_core_for_a_busy_one, .on = FT_SHM | FT_TCP)
{
	struct ft_node *node = ft_start(NULL);

	keeps_the_core(node, ft_open(NULL));
}

static void leaves_err_data_alone(struct ft_node *node, int err)
{
	char *stray = ft_alloc(FT_ERROR_MAX);
	struct fi_cq_err_entry error = { .err_data = stray, .err_data_size = FT_ERROR_MAX };

	FT_RET(fi_cq_readerr(node->cq, &error, 0), 1);
	FT_EQ(error.err, err);
	FT_EQ(error.err_data_size, 0);
	ft_verify_blank(stray, FT_ERROR_MAX);
	FT_TRUE(!strcmp(fi_cq_strerror(node->cq, error.prov_errno, error.err_data, NULL, 0),
			fi_strerror(err)));
}

/* fi_rdm_tagged_peek reads these into an entry that it has not initialised. */
FT_TEST(conformance, routine_errors_write_no_text, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct fi_context2 context;
	struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC, .context = &context };

	FT_OK(fi_trecvmsg(node->ep, &msg, FI_PEEK | FI_COMPLETION));
	FT_AT(leaves_err_data_alone(node, FI_ENOMSG));
	FT_OK(fi_trecvmsg(node->ep, &msg, FI_COMPLETION));
	FT_OK(fi_cancel(&node->ep->fid, &context));
	FT_AT(leaves_err_data_alone(node, FI_ECANCELED));
	ft_barrier();
	USABLE(node);
}
