import java.util.concurrent.*;
import java.util.stream.*;

/** Threads on every CPU that share a map, a queue and the heap, while the collector stops them all. */
class Crowd {
    public static void main(String[] arguments) throws Exception {
        var counts = new ConcurrentHashMap<Integer, Integer>();
        var blocks = new ArrayBlockingQueue<byte[]>(4);
        var pool = Executors.newFixedThreadPool(16);
        IntStream.range(0, 16).forEach(worker -> pool.submit(() -> {
            for (int step = 0; step < 500; step++) {
                counts.merge(step % 10, worker, Integer::sum);
                blocks.put(new byte[step * 10]);
            }
            System.gc();
            blocks.put(new ProcessBuilder("echo", "child").start().getInputStream().readAllBytes());
            return null;
        }));
        var bytes = 0;
        for (int left = 16 * 501; left > 0; left--) {
            bytes += blocks.take().length;
        }
        pool.shutdown();
        System.out.println(Runtime.getRuntime().availableProcessors() + " " + counts.get(7) + " " + bytes);
    }
}
