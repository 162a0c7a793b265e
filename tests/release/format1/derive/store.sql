SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.derivation (
    format integer NOT NULL,
    id text NOT NULL,
    name text NOT NULL,
    holder text NOT NULL,
    commits bigint NOT NULL,
    last bigint NOT NULL
);
CREATE TABLE public.inputs (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    source text NOT NULL,
    origin text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.instances (
    kind text NOT NULL,
    key text NOT NULL,
    state text NOT NULL,
    objects text NOT NULL,
    progress text NOT NULL,
    is_in integer NOT NULL,
    due double precision
);
CREATE TABLE public.outbox (
    id bigint NOT NULL,
    subject text,
    value text NOT NULL
);
CREATE TABLE public.rejected (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    source text NOT NULL,
    origin text NOT NULL,
    value text NOT NULL,
    reason text NOT NULL
);
CREATE TABLE public.taps (
    tap text NOT NULL,
    "position" text NOT NULL
);
INSERT INTO public.derivation VALUES (1, 'ca98036f0b24', 'boarding', 'af7b2f478e0320ca', 6, 8);
INSERT INTO public.inputs VALUES (2, 1736942402.034845, 'control', 'control.jsonl', '{"flight": "DL12", "seq": 3, "type": "boarded", "seat": "3C"}');
INSERT INTO public.instances VALUES ('Flight', 'DL12', '{"seats": ["1A"]}', '{"FLIGHT.DL12": {"seats": ["1A"]}}', '[{"control": 2}, [], [], null, null, 1736942402.0381014]', 1, NULL);
INSERT INTO public.instances VALUES ('Flight', 'DL56', '{"seats": ["9D"]}', '{"FLIGHT.DL56": {"seats": ["9D"]}}', '[{"control": 3}, [], [], null, 0.0, 1736942402.0381014]', 0, 1739534402.0381014);
INSERT INTO public.instances VALUES ('Flight', 'DL34', '{"seats": ["7F"]}', '{"FLIGHT.DL34": {"seats": ["7F"]}}', '[{"control": 3}, [], [], null, null, 1736942402.0586057]', 1, NULL);
INSERT INTO public.outbox VALUES (8, 'GATE.closed.DL34', '["7F"]');
INSERT INTO public.rejected VALUES (6, 1736942402.034845, 'control', 'control.jsonl', '{"seq": 1}', 'it has no field ''flight''');
INSERT INTO public.taps VALUES ('control control.jsonl', '{"marks": [[351, "741dcefd0b324588743d4bc9"]], "finished": []}');
ALTER TABLE ONLY public.inputs
    ADD CONSTRAINT inputs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (key, kind);
ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.rejected
    ADD CONSTRAINT rejected_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.taps
    ADD CONSTRAINT taps_pkey PRIMARY KEY (tap);
CREATE INDEX instances_by_due ON public.instances USING btree (due) WHERE (due IS NOT NULL);
CREATE INDEX instances_in ON public.instances USING btree (is_in) WHERE (is_in = 1);
