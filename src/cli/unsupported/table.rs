//! Each flag, with what becomes of it and why. [`Flag`](super::flag::Flag) describes the notation.

#[derive(Clone, Copy)]
pub enum Handling {
    /// It asks for what happens anyway.
    Silent,
    /// It cannot change a reply. Holds why it has no effect.
    Note(&'static str),
    /// To ignore it would change what the command does. Holds what to do instead.
    Refuse(&'static str),
}

pub struct Group {
    pub commands: &'static [&'static str],
    pub handling: Handling,
    pub flags: &'static [&'static str],
}

type Words = &'static [&'static str];

const fn note(commands: Words, why: &'static str, flags: Words) -> Group {
    Group {
        commands,
        handling: Handling::Note(why),
        flags,
    }
}

const fn refuse(commands: Words, remedy: &'static str, flags: Words) -> Group {
    Group {
        commands,
        handling: Handling::Refuse(remedy),
        flags,
    }
}

const ENGINE: Words = &["run", "serve", "perplexity", "imatrix", "logits", "plan"];
const TEXT: Words = &["run", "serve", "perplexity"];
const GENERATING: Words = &["run", "serve"];
const SERVE: Words = &["serve"];
const RUN: Words = &["run"];
/// There every flag takes a list of values, switches included.
const BENCH: Words = &["bench"];

const PLACED: &str = "an op runs where its weights or its state are";
const LOADING: &str = "weights are mapped, and repacked where memory allows";
const THREADS: &str = "one pool of threads, sized by -t, does all the work";
const PAGED: &str = "the KV cache is paged, and grows as it fills";
const SHARED: &str = "requests are always batched continuously, and share one prompt cache";
const CORES: &str = "choose cores from outside, as with taskset";
const ONE_LOG: &str = "the log has one format";
const NO_MEDIA: &str = "models read text only";

#[rustfmt::skip]
pub const GROUPS: &[Group] = &[
    // Memory, threads and devices
    note(ENGINE, PLACED, &[
        "--no-kv-offload -nkvo | --kv-offload -kvo LLAMA_ARG_KV_OFFLOAD",
        "--no-op-offload -nopo | --op-offload",
        "--no-host LLAMA_ARG_NO_HOST",
    ]),
    note(TEXT, PLACED, &[
        "--moe-cache-mib VALUE =0 LLAMA_ARG_MOE_CACHE_MIB",
        "--moe-cache-cpu-share VALUE LLAMA_ARG_MOE_CACHE_CPU_SHARE",
    ]),
    note(ENGINE, LOADING, &[
        "--load-mode -lm VALUE =auto =mmap LLAMA_ARG_LOAD_MODE",
        "--lazy-mode -lzm VALUE =auto LLAMA_ARG_LAZY_MODE",
        "--no-mmap | --mmap LLAMA_ARG_MMAP",
        "--mlock LLAMA_ARG_MLOCK",
        "--direct-io -dio | --no-direct-io -ndio LLAMA_ARG_DIO",
        "--no-repack -nr | --repack LLAMA_ARG_REPACK",
    ]),
    note(TEXT, "non-finite logits are always an error", &["--check-tensors"]),
    note(ENGINE, THREADS, &[
        "--numa VALUE LLAMA_ARG_NUMA",
        "--threads-batch -tb VALUE =<0 =0",
        "--prio VALUE =0",
        "--prio-batch VALUE =0",
        "--poll VALUE",
        "--poll-batch VALUE",
    ]),
    note(TEXT, CORES, &[
        "--cpu-mask -C VALUE",
        "--cpu-range -Cr VALUE",
        "--cpu-strict VALUE =0",
        "--cpu-mask-batch -Cb VALUE",
        "--cpu-range-batch -Crb VALUE",
        "--cpu-strict-batch VALUE =0",
    ]),
    refuse(TEXT, "a model runs on one machine; -dev chooses among its devices", &["--rpc VALUE LLAMA_ARG_RPC"]),
    note(ENGINE, "flash attention is always on", &["--flash-attn -fa [WHEN] =on =auto =-1 LLAMA_ARG_FLASH_ATTN"]),
    note(ENGINE, "tokens are sampled on the CPU", &["--backend-sampling -bs LLAMA_ARG_BACKEND_SAMPLING"]),
    note(ENGINE, "there is nothing to warm up", &["--warmup | --no-warmup"]),
    note(ENGINE, "timings cost nothing", &["--no-perf | --perf LLAMA_ARG_PERF"]),

    // The context and the cache
    note(ENGINE, PAGED, &[
        "--defrag-thold -dt VALUE LLAMA_ARG_DEFRAG_THOLD",
        "--cache-reuse VALUE =0 LLAMA_ARG_CACHE_REUSE",
        "--ctx-checkpoints -ctxcp --swa-checkpoints VALUE LLAMA_ARG_CTX_CHECKPOINTS",
        "--checkpoint-min-step -cms VALUE LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT",
        "--swa-full LLAMA_ARG_SWA_FULL",
    ]),
    note(ENGINE, SHARED, &[
        "--slot-prompt-similarity -sps VALUE",
        "--no-kv-unified -no-kvu | --kv-unified -kvu LLAMA_ARG_KV_UNIFIED",
        "--no-cont-batching -nocb | --cont-batching -cb LLAMA_ARG_CONT_BATCHING",
    ]),
    note(SERVE, SHARED, &["--no-cache-idle-slots | --cache-idle-slots LLAMA_ARG_CACHE_IDLE_SLOTS"]),
    note(ENGINE, "there is no context shift", &["--keep VALUE =<0"]),
    note(&["imatrix", "logits", "plan"], "this command generates no text", &["--context-shift | --no-context-shift"]),
    refuse(TEXT, "there is no context shift; leave it out, and raise -c for longer replies", &[
        "--context-shift | --no-context-shift LLAMA_ARG_CONTEXT_SHIFT",
    ]),
    refuse(RUN, "extend the context with --rope-scaling and --rope-scale", &[
        "--grp-attn-n -gan VALUE =1 LLAMA_ARG_GRP_ATTN_N",
    ]),
    note(RUN, "self-extend is not supported", &["--grp-attn-w -gaw VALUE LLAMA_ARG_GRP_ATTN_W"]),
    note(RUN, "one conversation is kept, in memory; `serve` has slots, and can save them", &[
        "--parallel -np VALUE =1 =<0 LLAMA_ARG_N_PARALLEL",
        "--cache-ram -cram VALUE LLAMA_ARG_CACHE_RAM",
        "--prompt-cache VALUE",
        "--prompt-cache-all",
        "--prompt-cache-ro",
    ]),

    // Models
    refuse(TEXT, "download the file and give it to -m, or use -hf for the Hugging Face hub", &[
        "--model-url -mu VALUE LLAMA_ARG_MODEL_URL",
        "--docker-repo -dr VALUE LLAMA_ARG_DOCKER_REPO",
    ]),
    refuse(TEXT, "put all the parts of a split model in one folder, and give the first to -m", &[
        "--shard --ple VALUE LLAMA_ARG_SHARD",
    ]),
    refuse(TEXT, "LoRA adapters cannot be applied; merge them into the model", &[
        "--lora VALUE",
        "--lora-scaled VALUE",
    ]),
    note(TEXT, "there are no LoRA adapters", &["--lora-init-without-apply"]),
    refuse(TEXT, "control vectors cannot be applied; leave it out to run the model as it is", &[
        "--control-vector VALUE",
        "--control-vector-scaled VALUE",
    ]),
    note(TEXT, "there are no control vectors", &["--control-vector-layer-range VALUE VALUE"]),
    refuse(TEXT, "models read text only; leave it out to run this one on text", &[
        "--mmproj -mm VALUE LLAMA_ARG_MMPROJ",
        "--mmproj-url -mmu VALUE LLAMA_ARG_MMPROJ_URL",
    ]),
    refuse(RUN, "models read text only; give text with -p or -f", &["--image --audio --video VALUE"]),
    note(ENGINE, NO_MEDIA, &["--mmproj-auto | --no-mmproj --no-mmproj-auto LLAMA_ARG_MMPROJ_AUTO"]),
    note(TEXT, NO_MEDIA, &[
        "--mmproj-offload | --no-mmproj-offload LLAMA_ARG_MMPROJ_OFFLOAD",
        "--mmproj-device -mmdev VALUE =none",
        "--image-min-tokens VALUE LLAMA_ARG_IMAGE_MIN_TOKENS",
        "--image-max-tokens VALUE LLAMA_ARG_IMAGE_MAX_TOKENS",
        "--media-path VALUE",
    ]),
    note(GENERATING, NO_MEDIA, &[
        "--video-fps VALUE LLAMA_ARG_VIDEO_FPS",
        "--video-timestamp-interval VALUE LLAMA_ARG_VIDEO_TIMESTAMP_INTERVAL",
        "--video-ffmpeg-dir VALUE LLAMA_ARG_VIDEO_FFMPEG_DIR",
    ]),
    note(SERVE, NO_MEDIA, &[
        "--mtmd-batch-max-tokens VALUE LLAMA_ARG_MTMD_BATCH_MAX_TOKENS",
        "--media-allow-private-urls LLAMA_ARG_MEDIA_ALLOW_PRIVATE_URLS",
    ]),
    note(SERVE, "models write text only", &["--tts-lang VALUE", "--tts-voice VALUE"]),

    // Chat
    note(ENGINE, "templates are always Jinja; --chat-template takes the name of a built-in one", &[
        "--no-jinja | --jinja LLAMA_ARG_JINJA",
    ]),
    refuse(GENERATING, "use --reasoning-format none, which leaves reasoning in the content", &[
        "--skip-chat-parsing | --no-skip-chat-parsing LLAMA_ARG_SKIP_CHAT_PARSING",
    ]),
    refuse(RUN, "describe the turns with --chat-template, or write them out in -p with -no-cnv", &[
        "--in-prefix VALUE",
        "--in-suffix VALUE",
        "--in-prefix-bos",
    ]),

    // Speculative decoding
    note(GENERATING, "draft length adapts to the acceptance rate and the cost of a step", &[
        "--spec-draft-n-min VALUE LLAMA_ARG_SPEC_DRAFT_N_MIN",
        "--draft-min --draft-n-min VALUE LLAMA_ARG_DRAFT_MIN",
        "--spec-draft-p-min --draft-p-min VALUE LLAMA_ARG_SPEC_DRAFT_P_MIN",
        "--spec-draft-p-split --draft-p-split VALUE LLAMA_ARG_SPEC_DRAFT_P_SPLIT",
    ]),
    note(GENERATING, "draft tokens are sampled on the CPU, with fixed settings", &[
        "--spec-draft-backend-sampling | --no-spec-draft-backend-sampling LLAMA_ARG_SPEC_DRAFT_BACKEND_SAMPLING",
        "--spec-draft-sampling VALUE LLAMA_ARG_SPEC_DRAFT_SAMPLING",
    ]),
    note(GENERATING, "there is one n-gram drafter, which tunes itself", &[
        "--spec-ngram-mod-n-min VALUE",
        "--spec-ngram-mod-n-max VALUE",
        "--spec-ngram-mod-n-match VALUE",
        "--spec-ngram-simple-size-n VALUE",
        "--spec-ngram-simple-size-m VALUE",
        "--spec-ngram-simple-min-hits VALUE",
        "--spec-ngram-map-k-size-n VALUE",
        "--spec-ngram-map-k-size-m VALUE",
        "--spec-ngram-map-k-min-hits VALUE",
        "--spec-ngram-map-k4v-size-n VALUE",
        "--spec-ngram-map-k4v-size-m VALUE",
        "--spec-ngram-map-k4v-min-hits VALUE",
        "--spec-ngram-size-n VALUE",
        "--spec-ngram-size-m VALUE",
        "--spec-ngram-min-hits VALUE",
        "--lookup-cache-static -lcs VALUE",
        "--lookup-cache-dynamic -lcd VALUE",
    ]),
    note(GENERATING, "the draft model takes the model's -t and -ub", &[
        "--spec-draft-threads -td --threads-draft VALUE",
        "--spec-draft-threads-batch -tbd --threads-batch-draft VALUE",
        "--spec-draft-prio --prio-draft VALUE =0",
        "--spec-draft-prio-batch --prio-batch-draft VALUE =0",
        "--spec-draft-poll --poll-draft VALUE",
        "--spec-draft-poll-batch --poll-batch-draft VALUE",
        "--spec-draft-n-ubatch VALUE =0 LLAMA_ARG_SPEC_DRAFT_N_UBATCH",
    ]),
    note(GENERATING, CORES, &[
        "--spec-draft-cpu-mask -Cd --cpu-mask-draft VALUE",
        "--spec-draft-cpu-range -Crd --cpu-range-draft VALUE",
        "--spec-draft-cpu-strict --cpu-strict-draft VALUE =0",
        "--spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft VALUE",
        "--spec-draft-cpu-strict-batch --cpu-strict-batch-draft VALUE =0",
    ]),
    note(GENERATING, "-devd, -ngld, -cmoed and -ncmoed place the draft model", &[
        "--spec-draft-override-tensor -otd --override-tensor-draft VALUE",
    ]),
    refuse(GENERATING, "it would accept wrong drafts; leave it out, and read the real acceptance rate from the timings", &[
        "--spec-synth-len VALUE LLAMA_ARG_SPEC_SYNTH_LEN",
        "--spec-synth-rates VALUE LLAMA_ARG_SPEC_SYNTH_RATES",
    ]),

    // The server
    note(ENGINE, "all connections share one thread", &["--threads-http VALUE =<0 LLAMA_ARG_THREADS_HTTP"]),
    note(SERVE, "one server listens on a port", &["--reuse-port LLAMA_ARG_REUSE_PORT"]),
    refuse(SERVE, "put a proxy in front for TLS", &[
        "--ssl-key-file VALUE LLAMA_ARG_SSL_KEY_FILE",
        "--ssl-cert-file VALUE LLAMA_ARG_SSL_CERT_FILE",
    ]),
    note(SERVE, "the sites of --cors-origins may send GET and POST with any header, and without cookies", &[
        "--cors-methods VALUE LLAMA_ARG_CORS_METHODS",
        "--cors-headers VALUE =* LLAMA_ARG_CORS_HEADERS",
        "--cors-credentials | --no-cors-credentials LLAMA_ARG_CORS_CREDENTIALS",
    ]),
    refuse(SERVE, "there is no tunnel; reach the server through a VPN or ssh", &["--connect LLAMA_ARG_CONNECT"]),
    note(SERVE, "there is no tunnel", &["--connect-code VALUE LLAMA_ARG_CONNECT_CODE"]),
    refuse(SERVE, "the server runs no tools; let a client run them, and declare them in its requests", &[
        "--tools VALUE LLAMA_ARG_TOOLS",
        "--agent -ag | --no-agent -no-ag LLAMA_ARG_AGENT",
        "--mcp-servers-config VALUE LLAMA_ARG_MCP_SERVERS_CONFIG",
        "--mcp-servers-json VALUE LLAMA_ARG_MCP_SERVERS_JSON",
    ]),
    note(SERVE, "the server runs no tools", &[
        "--tools-runtime VALUE LLAMA_ARG_TOOLS_RUNTIME",
        "--allow-unauthenticated-tools LLAMA_ARG_ALLOW_UNAUTHENTICATED_TOOLS",
    ]),
    note(SERVE, "the chat page is guanaco's own, without these settings or MCP", &[
        "--ui-config --webui-config VALUE LLAMA_ARG_UI_CONFIG",
        "--ui-config-file --webui-config-file VALUE LLAMA_ARG_UI_CONFIG_FILE",
        "--ui-mcp-proxy --webui-mcp-proxy | --no-ui-mcp-proxy --no-webui-mcp-proxy LLAMA_ARG_UI_MCP_PROXY",
        "--ui-mcp-proxy-allow-private-urls LLAMA_ARG_UI_MCP_PROXY_ALLOW_PRIVATE_URLS",
    ]),
    refuse(SERVE, "serve the files from a web server, and name its origin in --cors-origins", &[
        "--path VALUE LLAMA_ARG_STATIC_PATH",
    ]),
    note(SERVE, "/props can be read, and only flags change it", &["--props LLAMA_ARG_ENDPOINT_PROPS"]),
    note(SERVE, "a model has names, from -a, and no tags", &["--tags VALUE LLAMA_ARG_TAGS"]),
    refuse(SERVE, "the models of --models-dir share the server's flags; start a server for each set of flags", &[
        "--models-preset VALUE LLAMA_ARG_MODELS_PRESET",
    ]),
    refuse(SERVE, "a model of --models-dir loads when it is asked for; keep only the models that may load in the folder", &[
        "--no-models-autoload | --models-autoload LLAMA_ARG_MODELS_AUTOLOAD",
    ]),
    note(SERVE, "--fit-target sets what stays free on each device", &[
        "--models-memory-margin VALUE LLAMA_ARG_MODELS_MEMORY_MARGIN",
    ]),
    refuse(RUN, "`run` loads the model itself; give it -m or -hf, or use the server's chat page", &[
        "--server-base VALUE",
    ]),

    // Output
    note(ENGINE, ONE_LOG, &[
        "--log-colors VALUE =off LLAMA_ARG_LOG_COLORS",
        "--log-prefix | --no-log-prefix LLAMA_ARG_LOG_PREFIX",
        "--log-timestamps | --no-log-timestamps LLAMA_ARG_LOG_TIMESTAMPS",
    ]),
    note(TEXT, ONE_LOG, &["--log-jsonl | --no-log-jsonl LLAMA_ARG_LOG_JSONL"]),
    note(GENERATING, "prompts are not kept; --verbose-prompt in `run` and /apply-template in `serve` show them", &[
        "--log-prompts-dir VALUE",
    ]),
    note(RUN, "the output has no colours", &["--color -co [WHEN] =off =auto"]),
    note(RUN, "tokens are counted after each reply", &["--print-token-count -ptc VALUE =<0 =0"]),
    Group { commands: RUN, handling: Handling::Silent, flags: &["--simple-io"] },

    // llama-bench
    note(BENCH, PLACED, &["--no-kv-offload -nkvo VALUE", "--no-op-offload -nopo VALUE", "--no-host VALUE"]),
    note(BENCH, LOADING, &["--load-mode -lm --mmap -mmp VALUE", "--direct-io -dio VALUE"]),
    note(BENCH, THREADS, &["--numa VALUE", "--prio VALUE", "--poll VALUE"]),
    note(BENCH, "the context is what the tests need", &["--fit-ctx -fitc VALUE"]),
];
