import java.util.ArrayList;
import java.util.HashMap;

/** Interpreted and compiled code, virtual calls, calls into the runtime, and GC. */
public class Busy {
    static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

    static int sortKeys(int count) {
        ArrayList<Long> keys = new ArrayList<>();
        for (long i = 0; i < count; i++) keys.add(i * 2654435761L % 1000003);
        keys.sort((a, b) -> Long.compare(a, b));
        return keys.get(count / 2).intValue();
    }

    static int countWords(int count) {
        HashMap<String, Integer> counts = new HashMap<>();
        for (int i = 0; i < count; i++) counts.merge("word" + i % 5000, 1, Integer::sum);
        return counts.size();
    }

    public static void main(String[] arguments) {
        long sum = 0;
        for (int i = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 20; i > 0; i--)
            sum += fib(34) + sortKeys(100000) + countWords(300000);
        System.out.println(sum);
    }
}
