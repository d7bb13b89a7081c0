/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: the progress that reading an EQ, or its own thread, makes. */
#include <poll.h>
#include <pthread.h>

#include "api/connected_common.h"
#include "harness/rma.h"

/* The server only ever sleeps on the EQ's descriptor. */
FT_TEST(connected, the_eq_drives_progress)
{
	struct ft_node *node = (ft_rma_by_frames(), ft_start(MSG()));
	char *window = xfer_window(node, LARGE);
	struct pollfd waiting = { .events = POLLIN };

	if (ft_is(CLIENT)) {
		ft_sleep(0.05);
		DONE(WRITE(node, .from = CLIENT, .to = SERVER, .len = LARGE, .key = KEY,
			   .seed = 5));
		FT_OK(fi_shutdown(node->ep, 0));
	} else {
		FT_OK(fi_control(&node->eq->fid, FI_GETWAIT, &waiting.fd));
		while (!fi_trywait(node->fabric, &(struct fid *){ &node->eq->fid }, 1))
			FT_SYS(poll(&waiting, 1, -1));
		ft_verify(window, LARGE, 5);
	}
	ft_cm_expect(node, FI_SHUTDOWN);
	ft_expect_path(node, NULL);
}

static void *await_shutdown(void *node)
{
	ft_cm_expect(node, FI_SHUTDOWN);
	return NULL;
}

/* As many servers have it, and under FI_THREAD_DOMAIN. */
FT_TEST(thread, waits_on_the_eq_beside_the_data_calls)
{
	struct ft_node *node = ft_start(MSG());
	pthread_t waiter;

	FT_OK(pthread_create(&waiter, NULL, await_shutdown, node));
	for (size_t i = 0; i < ft_scale(20, 5); i++) {
		USABLE(node);
		ft_sleep(0.006 * (double)(i % 5));
	}
	ft_barrier();
	if (ft_is(CLIENT))
		FT_OK(fi_shutdown(node->ep, 0));
	FT_OK(pthread_join(waiter, NULL));
}

/* The client makes no call between fi_connect and the barrier, and the server listens late. */
FT_TEST(connected, automatic_control_progress)
{
	const char *service = ft_service();
	struct ft_setup *setup = MSG(.hints = ft_hints(), .host = ft_host(ft_rank),
				     .service = ft_is(SERVER) ? service : NULL);
	struct fi_info *hints = ft_hints(), *server;
	struct ft_node *node;

	setup->hints->domain_attr->control_progress = FI_PROGRESS_AUTO;
	node = ft_open(setup);
	node->peer[0] = node->peer[1] = FI_ADDR_NOTAVAIL;
	hints->ep_attr->type = FI_EP_MSG;
	FT_OK(fi_getinfo(FT_API, ft_host(SERVER), service, 0, hints, &server));
	if (ft_is(CLIENT)) {
		ft_open_endpoint(node, node->info);
		FT_OK(fi_connect(node->ep, server->dest_addr, NULL, 0));
	}
	fi_freeinfo(server);
	fi_freeinfo(hints);
	ft_barrier_idle();
	if (ft_is(SERVER)) {
		ft_listen(node);
		ft_accept(node, ft_cm_expect(node, FI_CONNREQ).info, NULL, 0);
	}
	ft_barrier_idle();
	ft_cm_expect(node, FI_CONNECTED);
	USABLE(node);
}
